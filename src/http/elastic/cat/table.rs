//! The one table behind every `/_cat` path: `v`, `h`, `s`, `format`, `bytes`, `time` and `help`.

use super::super::call::Call;
use super::super::fault::{Fault, Result};
use super::super::{output, units};
use crate::api::matches_pattern;
use axum::http::StatusCode;
use axum::response::Response;
use serde::{Serialize, Serializer};
use std::cmp::Ordering;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

/// A value, which sorts by what it means and not by how it is written.
#[derive(PartialEq, PartialOrd)]
pub enum Cell {
    Empty,
    Text(String),
    Number(u64),
    /// Shown with two decimals.
    Decimal(f64),
    Bytes(u64),
    Time(Duration),
}

impl Cell {
    pub fn text(text: impl ToString) -> Self {
        Self::Text(text.to_string())
    }

    pub fn count(count: usize) -> Self {
        Self::Number(count as u64)
    }

    pub fn maybe<T>(value: Option<T>, cell: impl FnOnce(T) -> Self) -> Self {
        value.map_or(Self::Empty, cell)
    }
}

pub struct Column<R> {
    name: &'static str,
    /// With commas between them.
    aliases: &'static str,
    help: &'static str,
    is_default: bool,
    is_right: bool,
    cell: fn(&R) -> Cell,
}

/// A column that is aligned left, and shown by default.
pub fn left<R>(name: &'static str, aliases: &'static str, help: &'static str, cell: fn(&R) -> Cell) -> Column<R> {
    Column { name, aliases, help, is_default: true, is_right: false, cell }
}

pub fn right<R>(name: &'static str, aliases: &'static str, help: &'static str, cell: fn(&R) -> Cell) -> Column<R> {
    Column { is_right: true, ..left(name, aliases, help, cell) }
}

impl<R> Column<R> {
    /// Shown only when `h` names it.
    pub fn extra(self) -> Self {
        Self { is_default: false, ..self }
    }

    fn names(&self) -> impl Iterator<Item = &'static str> + use<R> {
        [self.name].into_iter().chain(self.aliases.split_terminator(','))
    }
}

/// Answers with the table, or with its help. That needs no master, so only the table awaits `source`, which gives the
/// size of the job and a function that makes the rows.
pub async fn answer<R: 'static, F: FnOnce(&Call) -> Result<Vec<R>> + Send + 'static>(
    call: &Arc<Call>,
    columns: Vec<Column<R>>,
    source: impl Future<Output = Result<(usize, F)>>,
) -> Result<Response> {
    if call.params.flag("help")? {
        return Ok(output::respond(output::TEXT, help(&columns)));
    }
    let layout = Layout::new(call, columns)?;
    let (size, rows) = source.await?;
    call.work(size, move |call| {
        let rows = layout.sorted(rows(call)?);
        match call.wants_json {
            true => call.json(&Vec::from_iter(rows.iter().map(|row| JsonRow(&layout, row)))),
            false => Ok(output::respond(output::TEXT, layout.text(&rows))),
        }
    })
    .await
}

fn help<R>(columns: &[Column<R>]) -> String {
    let width = |part: fn(&Column<R>) -> &str| columns.iter().map(|column| part(column).len()).max().unwrap_or(0);
    let (names, aliases, helps) = (width(|it| it.name), width(|it| it.aliases), width(|it| it.help));
    columns.iter().map(|it| format!("{:names$} | {:aliases$} | {:helps$}\n", it.name, it.aliases, it.help)).collect()
}

/// What the parameters make of the columns.
struct Layout<R> {
    columns: Vec<Column<R>>,
    /// Each heading with its column. A column that was asked for by an alias is headed with that.
    shown: Vec<(&'static str, usize)>,
    /// The columns to sort by, and whether downwards.
    order: Vec<(usize, bool)>,
    has_headings: bool,
    byte_unit: Option<u64>,
    time_unit: Option<u64>,
}

impl<R> Layout<R> {
    fn new(call: &Call, columns: Vec<Column<R>>) -> Result<Self> {
        let params = &call.params;
        // Of two columns with one alias, the later has it.
        let find = |wanted: &str| {
            let named = |(at, column): (usize, &Column<R>)| Some((column.names().find(|name| *name == wanted)?, at));
            columns.iter().enumerate().rev().find_map(named)
        };
        let matching = |test: &dyn Fn(&Column<R>) -> bool| {
            Vec::from_iter(columns.iter().enumerate().filter(|(_, it)| test(it)).map(|(at, it)| (it.name, at)))
        };
        let headings = params.list("h")?;
        let mut shown = if headings.is_empty() { matching(&|column| column.is_default) } else { Vec::new() };
        for heading in headings {
            let mut found = match heading.contains('*') {
                true => matching(&|column| column.names().any(|name| matches_pattern(heading, name))),
                false => Vec::from_iter(find(heading)),
            };
            found.retain(|one| !shown.contains(one));
            shown.extend(found);
        }
        if !params.flag_or("ts", true)? {
            shown.retain(|&(_, at)| !matches!(columns[at].name, "epoch" | "timestamp"));
        }
        let mut order = Vec::new();
        for key in params.list("s")? {
            let name = key.strip_suffix(":desc").or(key.strip_suffix(":asc")).unwrap_or(key);
            let (_, at) = find(name).ok_or_else(|| {
                let why = format!("there is no column [{name}] to sort by; `?help` lists them");
                Fault::new(StatusCode::INTERNAL_SERVER_ERROR, "unsupported_operation_exception", why)
            })?;
            if order.iter().all(|&(earlier, _)| earlier != at) {
                order.push((at, key.ends_with(":desc")));
            }
        }
        let (byte_unit, time_unit) = (params.choice("bytes", &units::SIZES)?, params.choice("time", &units::TIMES)?);
        Ok(Self { columns, shown, order, has_headings: params.flag("v")?, byte_unit, time_unit })
    }

    /// One stable pass for each column, the last first, so that only one column's cells exist at a time.
    fn sorted(&self, mut rows: Vec<R>) -> Vec<R> {
        for &(at, is_downwards) in self.order.iter().rev() {
            let mut keyed = Vec::from_iter(rows.into_iter().map(|row| ((self.columns[at].cell)(&row), row)));
            keyed.sort_by(|(one, _), (other, _)| {
                let order = match (one, other) {
                    (Cell::Decimal(one), Cell::Decimal(other)) => one.total_cmp(other),
                    _ => one.partial_cmp(other).unwrap_or(Ordering::Equal),
                };
                if is_downwards { order.reverse() } else { order }
            });
            rows = keyed.into_iter().map(|(_, row)| row).collect();
        }
        rows
    }

    fn render(&self, at: usize, row: &R) -> Option<String> {
        Some(match (self.columns[at].cell)(row) {
            Cell::Empty => return None,
            Cell::Text(text) => text,
            Cell::Number(number) => number.to_string(),
            Cell::Decimal(number) => format!("{number:.2}"),
            Cell::Bytes(bytes) => self.byte_unit.map_or_else(|| units::size(bytes), |unit| (bytes / unit).to_string()),
            Cell::Time(time) => match self.time_unit {
                Some(unit) => (time.as_nanos() / u128::from(unit)).to_string(),
                None => units::time(time),
            },
        })
    }

    /// Cells are made twice, for the widths and for the text, since keeping them all would take far more memory.
    fn text(&self, rows: &[R]) -> String {
        let lines = || self.has_headings.then_some(None).into_iter().chain(rows.iter().map(Some));
        let cell = |&(heading, at): &(&str, usize), line: Option<&R>| match line {
            Some(row) => printable(self.render(at, row).unwrap_or_default()),
            None => heading.into(),
        };
        let width = |shown| lines().map(|line| cell(shown, line).chars().count()).max().unwrap_or(0);
        let (widths, mut text) = (Vec::from_iter(self.shown.iter().map(width)), String::new());
        for line in lines() {
            for (number, (shown, width)) in (1..).zip(self.shown.iter().zip(&widths)) {
                let (cell, is_last) = (cell(shown, line), number == widths.len());
                let (gap, width) = (if is_last { "" } else { " " }, (*width).min(u16::MAX.into()));
                let written = match self.columns[shown.1].is_right {
                    true => write!(text, "{cell:>width$}{gap}"),
                    false if is_last => text.write_str(&cell),
                    false => write!(text, "{cell:width$}{gap}"),
                };
                written.expect("a string takes every write");
            }
            text.push('\n');
        }
        text
    }
}

/// A user's text must not forge a row or steer a terminal.
fn printable(text: String) -> String {
    if !text.contains(char::is_control) {
        return text;
    }
    text.chars().map(|it| if it.is_control() { it.escape_default().to_string() } else { it.into() }).collect()
}

struct JsonRow<'a, R>(&'a Layout<R>, &'a R);

impl<R> Serialize for JsonRow<'_, R> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.shown.iter().map(|&(heading, at)| (heading, self.0.render(at, self.1))))
    }
}
