//! Draws a chart of horizontal bars in titled groups. Each group has its own scale, from zero.

use super::Unit;

const WIDTH: usize = 720;
const LINE: usize = 20;
/// Labels stand to the left of it.
const AXIS: f64 = 190.0;
const LONGEST_BAR: f64 = 430.0;

/// It has its own background, since a page's theme need not be the browser's.
const STYLE: &str = "svg{--paper:#fff;--ink:#1f2328;--ours:#2f74d0;--peer:#8c959f}\
    @media(prefers-color-scheme:dark){svg{--paper:#0d1117;--ink:#e6edf3;--ours:#58a6ff;--peer:#6e7681}}\
    text{fill:var(--ink)}.paper{fill:var(--paper)}.ours{fill:var(--ours)}.peer{fill:var(--peer)}";

pub struct Group {
    title: String,
    unit: Unit,
    bars: Vec<Bar>,
}

struct Bar {
    label: String,
    figure: f64,
    class: &'static str,
}

impl Group {
    pub fn new(title: &str, unit: Unit, ours: &[(&str, f64)], peers: &[(&str, f64)]) -> Self {
        let bars = [("ours", ours), ("peer", peers)].into_iter().flat_map(|(class, bars)| {
            bars.iter().map(move |&(label, figure)| Bar { label: escape(label), figure, class })
        });
        Self { title: escape(title), unit, bars: bars.collect() }
    }
}

pub fn svg(title: &str, groups: &[Group]) -> String {
    let (mut lines, mut y) = (Vec::new(), 0);
    for Group { title, unit, bars } in groups {
        y += LINE * 3 / 2;
        lines.push(format!(r#"<text x="16" y="{y}" font-weight="bold">{title}</text>"#));
        let most = bars.iter().map(|bar| bar.figure).fold(f64::MIN_POSITIVE, f64::max);
        for Bar { label, figure, class } in bars {
            y += LINE;
            let (top, length) = (y - 12, (figure / most * LONGEST_BAR).max(1.0));
            let (left, right, figure) = (AXIS - 8.0, AXIS + length + 8.0, unit.show(*figure));
            lines.extend([
                format!(r#"<text x="{left}" y="{y}" text-anchor="end">{label}</text>"#),
                format!(r#"<rect class="{class}" x="{AXIS}" y="{top}" width="{length:.0}" height="15"/>"#),
                format!(r#"<text x="{right:.0}" y="{y}">{figure}</text>"#),
            ]);
        }
    }
    let (height, lines) = (y + LINE, lines.join("\n"));
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img" font-family="sans-serif" font-size="13">
<title>{title}</title>
<style>{STYLE}</style>
<rect class="paper" width="100%" height="100%" rx="6"/>
{lines}
</svg>
"#
    )
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}
