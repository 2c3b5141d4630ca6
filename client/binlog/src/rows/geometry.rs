//! Geometries as well-known text, spaced as Maxwell prints it, and after any SRID as PostGIS prints that. They are
//! stored as an SRID and well-known binary.

use super::Result;
use crate::{Unreadable::Malformed, event::Bytes};

const POINT: u32 = 1;
const LINE: u32 = 2;
const POLYGON: u32 = 3;
const COLLECTION: u32 = 7;
const NAMES: [&str; 7] =
    ["POINT", "LINESTRING", "POLYGON", "MULTIPOINT", "MULTILINESTRING", "MULTIPOLYGON", "GEOMETRYCOLLECTION"];

pub(super) fn to_text(stored: &[u8]) -> Result<String> {
    // What old rows hold in a NOT NULL column that was added later.
    if stored.is_empty() {
        return Ok(String::new());
    }
    let mut shapes = Shapes { rest: Bytes(stored), is_little_endian: true, text: String::new() };
    if let srid @ 1.. = shapes.rest.u32()? {
        shapes.text = format!("SRID={srid};");
    }
    // The kind of each open collection, and how many members it has left. Recursion could overflow the stack.
    let mut open: Vec<(u32, u32)> = Vec::new();
    loop {
        shapes.is_little_endian = shapes.rest.u8()? != 0;
        let kind = shapes.number(4)? as u32;
        let name = kind.checked_sub(1).and_then(|index| NAMES.get(index as usize)).ok_or(Malformed)?;
        if open.last().is_none_or(|(within, _)| *within == COLLECTION) {
            shapes.text.extend([name, " "]);
        }
        match kind {
            POINT => shapes.list(1, Shapes::point)?,
            LINE => shapes.line()?,
            POLYGON => shapes.number(4).and_then(|rings| shapes.list(rings, Shapes::line))?,
            _ => match shapes.number(4)? {
                0 => shapes.text += "EMPTY",
                members => {
                    shapes.text.push('(');
                    open.push((kind, members as u32));
                    continue;
                }
            },
        }
        while open.pop_if(|(_, left)| *left == 1).is_some() {
            shapes.text.push(')');
        }
        let Some((_, left)) = open.last_mut() else { return Ok(shapes.text) };
        *left -= 1;
        shapes.text += ", ";
    }
}

struct Shapes<'a> {
    rest: Bytes<'a>,
    is_little_endian: bool,
    text: String,
}

impl Shapes<'_> {
    fn number(&mut self, width: usize) -> Result<u64> {
        if self.is_little_endian { self.rest.number(width) } else { self.rest.big_endian(width) }
    }

    fn point(&mut self) -> Result<()> {
        let (x, y) = (f64::from_bits(self.number(8)?), f64::from_bits(self.number(8)?));
        self.text += &format!("{x} {y}");
        Ok(())
    }

    fn line(&mut self) -> Result<()> {
        let points = self.number(4)?;
        self.list(points, Self::point)
    }

    fn list(&mut self, count: u64, item: fn(&mut Self) -> Result<()>) -> Result<()> {
        for index in 0..count {
            self.text += if index == 0 { "(" } else { ", " };
            item(self)?;
        }
        self.text += if count == 0 { "EMPTY" } else { ")" };
        Ok(())
    }
}
