//! Goodput and server load over time, one panel for each contender.

use std::error::Error;
use std::ops::Range;
use std::path::Path;

use plotters::prelude::*;

use crate::lab::{Ending, Record};

const GOODPUT: RGBColor = RGBColor(0, 114, 178);
const LOAD: RGBColor = RGBColor(213, 94, 0);
const SHADE: RGBColor = RGBColor(232, 232, 232);

pub struct Figure<'a> {
    pub file: &'a str,
    pub title: &'a str,
    pub seconds: usize,
    /// When the server is down, if it ever is.
    pub down: Option<Range<f64>>,
}

/// How many of `times` fall in each second, as the corners of a step line.
fn per_second(times: impl Iterator<Item = f64>, seconds: usize) -> Vec<(f64, f64)> {
    let mut counts = vec![0.0; seconds];
    times
        .map(|time| time as usize)
        .filter(|second| *second < seconds)
        .for_each(|second| counts[second] += 1.0);
    (0..seconds).flat_map(|second| [second, second + 1].map(|edge| (edge as f64, counts[second]))).collect()
}

pub fn draw(figure: Figure<'_>, runs: &[(String, Record)]) -> Result<(), Box<dyn Error>> {
    let Figure { file, title, seconds, down } = figure;
    let lines: Vec<_> = runs
        .iter()
        .map(|(_, record)| {
            let good = record.calls.iter().filter(|call| call.ending == Ending::Succeeded);
            let load = per_second(record.attempts.iter().map(|attempt| attempt.at), seconds);
            (load, per_second(good.map(|call| call.ended), seconds))
        })
        .collect();
    let top = lines.iter().flat_map(|(load, _)| load).map(|(_, count)| *count).fold(0.0, f64::max) * 1.05;

    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/plots");
    std::fs::create_dir_all(&folder)?;
    let (path, rows) = (folder.join(file), runs.len().div_ceil(2));
    let page = SVGBackend::new(&path, (900, 70 + 190 * rows as u32)).into_drawing_area();
    page.fill(&WHITE)?;
    let (head, body) = page.split_vertically(70);
    let font = |size| ("sans-serif", size).into_font();
    head.draw(&Text::new(title, (20, 10), font(22)))?;
    head.draw(&Text::new("area: successful calls a second", (20, 42), font(17).color(&GOODPUT)))?;
    head.draw(&Text::new("line: attempts at the server a second", (280, 42), font(17).color(&LOAD)))?;
    if down.is_some() {
        head.draw(&Text::new("grey: the server is down", (580, 42), font(17).color(&BLACK.mix(0.6))))?;
    }
    for ((panel, (name, _)), (load, goodput)) in body.split_evenly((rows, 2)).iter().zip(runs).zip(lines) {
        let mut chart = ChartBuilder::on(panel)
            .caption(name, font(17))
            .margin(6)
            .margin_right(20)
            .x_label_area_size(22)
            .y_label_area_size(45)
            .build_cartesian_2d(0.0..seconds as f64, 0.0..top)?;
        chart.draw_series(
            down.iter().map(|down| Rectangle::new([(down.start, 0.0), (down.end, top)], SHADE.filled())),
        )?;
        chart
            .configure_mesh()
            .disable_mesh()
            .label_style(font(14))
            .x_labels(8)
            .y_labels(5)
            .x_label_formatter(&|second| format!("{second:.0} s"))
            .y_label_formatter(&|count| format!("{count:.0}"))
            .draw()?;
        chart.draw_series(AreaSeries::new(goodput, 0.0, GOODPUT.mix(0.45)))?;
        chart.draw_series(LineSeries::new(load, LOAD.stroke_width(2)))?;
    }
    Ok(page.present()?)
}
