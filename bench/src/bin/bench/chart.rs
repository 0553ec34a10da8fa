//! The chart in the docs.

use crate::{
    contestant::EVENKEEL,
    report::{Results, figure, rows},
};

const PANEL: usize = 440;
const LABEL: usize = 150;
const LONGEST_BAR: f64 = 210.0;
const STEP: usize = 26;

pub fn draw(results: &Results) -> String {
    let (mut marks, mut height) = (String::new(), 0);
    for (row, left) in [(rows::SYNC_MEMORY, 0), (rows::SYNC_CPU, PANEL)] {
        let ranking = results.ranking(&row);
        let most = ranking.last().map_or(1.0, |(_, value)| *value);
        marks += &format!("<text x=\"{}\" y=\"28\" font-weight=\"600\">{}</text>\n", left + 20, row.work);
        for ((name, value), y) in ranking.into_iter().zip((44..).step_by(STEP)) {
            let (x, width, baseline) = (left + LABEL, (LONGEST_BAR * value / most).round() as usize, y + 14);
            let (colour, weight) = if name == EVENKEEL.name { ("#0b62c4", 600) } else { ("#aab4c0", 400) };
            marks += &format!(
                "<g font-weight=\"{weight}\"><text x=\"{}\" y=\"{baseline}\" text-anchor=\"end\">{name}</text>\
                 <rect x=\"{x}\" y=\"{y}\" width=\"{width}\" height=\"18\" rx=\"2\" fill=\"{colour}\"/>\
                 <text x=\"{}\" y=\"{baseline}\">{} {}</text></g>\n",
                x - 8,
                x + width + 6,
                figure(value),
                row.unit
            );
            height = height.max(y + STEP + 10);
        }
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {} {height}\" font-family=\"sans-serif\" font-size=\"13\" \
         fill=\"#17212e\">\n<rect width=\"100%\" height=\"100%\" rx=\"8\" fill=\"#fff\"/>\n{marks}</svg>\n",
        2 * PANEL
    )
}
