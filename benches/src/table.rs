//! Prints results as aligned Markdown, ready to paste into the docs.

/// Prints a titled table, or nothing if there are no rows.
pub fn print<const N: usize>(title: &str, header: [&str; N], rows: &[[String; N]]) {
    if rows.is_empty() {
        return;
    }
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].len()).fold(header[column].len(), usize::max)
    });
    let print_row = |cells: &[String; N]| {
        let padded: Vec<_> = cells.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        println!("| {} |", padded.join(" | "));
    };
    println!("\n## {title}\n");
    print_row(&header.map(String::from));
    print_row(&widths.map(|width| "-".repeat(width)));
    rows.iter().for_each(print_row);
}
