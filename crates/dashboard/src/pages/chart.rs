//! Renders a line chart that fits any width without a script: its lines stretch, its text does not.

use jiff::Timestamp;
use maud::{Markup, html};

use super::components::local_time;
use crate::colors::Color;
use crate::series::Points;

/// Marks that are nearer than this, in percent of the width, share the later one's label.
const LABEL_ROOM: f64 = 14.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Stroke {
    /// One of five patterns, of which the first is solid.
    Dashes(usize),
    /// Wide and pale, so that other lines can lie on it.
    Band,
    /// One of too many lines to label.
    Faint,
}

pub struct Line {
    pub label: String,
    pub color: Color,
    pub stroke: Stroke,
    pub points: Points,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Count,
    PerSecond,
    Seconds,
    Percent,
    /// A percentage that cannot pass 100.
    Share,
    Bytes,
}

pub struct Chart<'a> {
    pub title: &'a str,
    pub unit: Unit,
    /// In seconds.
    pub from: f64,
    pub to: f64,
    /// The time between points. Twice that makes a gap. `None` if each value lasts until the next.
    pub step: Option<f64>,
    pub lines: Vec<Line>,
    /// Oldest first.
    pub marks: &'a [(f64, String)],
    pub note: Option<String>,
}

fn format_number(value: f64) -> String {
    let decimals = match value {
        100.0.. => 0,
        1.0.. => 1,
        _ => 2,
    };
    let text = format!("{value:.decimals$}");
    if decimals == 0 { text } else { text.trim_end_matches('0').trim_end_matches('.').to_owned() }
}

impl Unit {
    /// What to divide by, and the word for the result.
    fn scale(self, value: f64) -> (f64, &'static str) {
        const MIB: f64 = 1024.0 * 1024.0;
        match self {
            Self::Count => (1.0, ""),
            Self::PerSecond => (1.0, "/s"),
            Self::Percent | Self::Share => (1.0, "%"),
            Self::Seconds if value < 1.0 => (0.001, " ms"),
            Self::Seconds => (1.0, " s"),
            Self::Bytes if value < 1024.0 * MIB => (MIB, " MiB"),
            Self::Bytes => (1024.0 * MIB, " GiB"),
        }
    }

    pub fn format(self, value: f64) -> String {
        let (scale, word) = self.scale(value);
        format_number(value / scale) + word
    }

    /// A round value above `highest`, whose half is round too.
    pub fn ceiling(self, highest: f64) -> f64 {
        let (scale, _) = self.scale(highest);
        let highest = (highest / scale).max(if self == Self::Count { 1.9 } else { 0.9 });
        let power = 10f64.powf(highest.log10().floor());
        let candidates = [2.0, 4.0, 6.0, 8.0, 10.0].map(|digit| digit * power);
        let round = candidates.into_iter().find(|value| *value > highest);
        if self == Self::Share { 100.0 } else { round.unwrap_or(highest) * scale }
    }
}

impl Chart<'_> {
    /// In percent of the width.
    fn x_percent(&self, at: f64) -> f64 {
        (100.0 * (at - self.from) / (self.to - self.from)).clamp(0.0, 100.0)
    }

    fn path(&self, points: &Points, top: f64) -> String {
        let (mut path, mut last) = (String::new(), None);
        for (at, value) in points {
            let (x, y) = (self.x_percent(*at), 100.0 - 100.0 * value / top);
            path += &match (last.replace(*at), self.step) {
                (Some(_), None) => format!("H{x:.2}V{y:.1}"),
                (Some(last), Some(step)) if at - last <= 2.0 * step => format!("L{x:.2} {y:.1}"),
                _ => format!("M{x:.2} {y:.1}"),
            };
        }
        path
    }

    /// The points that no line leads to or from, such as those of a release that failed at once.
    fn dots(&self, points: &Points, top: f64) -> Option<String> {
        let gap = 2.0 * self.step?;
        let lone = points.chunk_by(|one, next| next.0 - one.0 <= gap).filter(|run| run.len() == 1);
        let dot = |run: &[(f64, f64)]| self.path(&run.to_vec(), top) + "h0";
        Some(lone.map(dot).collect::<String>()).filter(|dots| !dots.is_empty())
    }

    /// None for a line that has ended.
    fn latest(&self, line: &Line) -> Option<f64> {
        let is_recent =
            |(at, _): &&(f64, f64)| self.step.is_none_or(|step| self.to - at <= 2.0 * step);
        line.points.last().filter(is_recent).map(|(_, value)| *value)
    }

    fn time(&self, at: f64) -> String {
        match self.step {
            None if at == self.from => "0".to_owned(),
            None => Unit::Seconds.format(at - self.from),
            Some(_) => local_time(Timestamp::from_second(at as i64).unwrap_or_default(), "%H:%M"),
        }
    }

    pub fn render(&self) -> Markup {
        let peak = |line: &Line| line.points.iter().map(|(_, value)| *value).fold(0.0, f64::max);
        let highest = self.lines.iter().map(peak).fold(0.0, f64::max);
        let top = self.unit.ceiling(highest);
        let marks: Vec<_> = self.marks.iter().filter(|(at, _)| *at >= self.from).collect();
        let is_empty = self.lines.iter().all(|line| line.points.is_empty());
        let stroke = |line: &Line| match line.stroke {
            Stroke::Dashes(pattern) => format!("line {} d{}", line.color.class(), pattern % 5),
            Stroke::Band => format!("line {} band", line.color.class()),
            Stroke::Faint => format!("line {} faint", line.color.class()),
        };
        html! {
            figure .card.chart {
                figcaption { (self.title) @if let Some(note) = &self.note { " " span .dim { (note) } } }
                @if is_empty {
                    p .blank.dim { "Nothing was measured in this time." }
                } @else {
                    div .plot {
                        svg role="img" aria-label={ (self.title) ", at most " (self.unit.format(highest)) } {
                            @for (down, part) in [("0%", 1.0), ("50%", 0.5), ("100%", 0.0)] {
                                line .grid x1="0" x2="100%" y1=(down) y2=(down) {}
                                text .end x="-6" y=(down) dy="4" { @if part > 0.0 { (self.unit.format(top * part)) } @else { "0" } }
                            }
                            @for (class, x_percent, part) in [("start", "0%", 0.0), ("middle", "50%", 0.5), ("end", "100%", 1.0)] {
                                text .(class) x=(x_percent) y="100%" dy="17" { (self.time(self.from + part * (self.to - self.from))) }
                            }
                            @for (index, (at, label)) in marks.iter().enumerate() {
                                @let x_percent = self.x_percent(*at);
                                @let x = format!("{x_percent:.2}%");
                                line .mark x1=(x) x2=(x) y1="-4" y2="100%" { title { (label) } }
                                @if marks.get(index + 1).is_none_or(|(next, _)| self.x_percent(*next) - x_percent > LABEL_ROOM) {
                                    text .(if x_percent > 90.0 { "end" } else { "middle" }) x=(x) y="-8" { (label) }
                                }
                            }
                            svg viewBox="0 0 100 100" preserveAspectRatio="none" {
                                @for line in &self.lines {
                                    path class=(stroke(line)) d=(self.path(&line.points, top)) {}
                                    @if let Some(dots) = self.dots(&line.points, top) { path class={ (stroke(line)) " dots" } d=(dots) {} }
                                }
                            }
                        }
                    }
                    ul .legend {
                        @for line in self.lines.iter().filter(|line| !line.points.is_empty() && line.stroke != Stroke::Faint) {
                            li {
                                svg width="26" height="10" aria-hidden="true" { path class=(stroke(line)) d="M1 5H25" {} }
                                (line.label)
                                @if let Some(value) = self.latest(line) { b { (self.unit.format(value)) } }
                            }
                        }
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_axis_ends_on_a_round_value_above_the_highest() {
        for (unit, highest, top) in [
            (Unit::Count, 0.0, "2"),
            (Unit::Count, 200.0, "400"),
            (Unit::PerSecond, 0.0, "1/s"),
            (Unit::Seconds, 0.0123, "20 ms"),
            (Unit::Seconds, 0.9, "1 s"),
            (Unit::Bytes, 3e9, "4 GiB"),
            (Unit::Share, 10.0, "100%"),
        ] {
            assert_eq!(unit.format(unit.ceiling(highest)), top);
        }
    }
}
