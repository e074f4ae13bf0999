//! The `ST_` functions, over well-known binary (WKB, with ISO or PostGIS extensions).

use super::{fault::Fault, scalar::Value};

const KINDS: [&str; 7] =
    ["Point", "LineString", "Polygon", "MultiPoint", "MultiLineString", "MultiPolygon", "GeometryCollection"];
const COLLECTION: &str = KINDS[6];
const DEPTH_MAX: usize = 16;

pub(crate) struct Geometry {
    kind: &'static str,
    has_z: bool,
    has_m: bool,
    shape: Shape,
}

enum Shape {
    Position(Vec<f64>),
    List(Vec<Shape>),
    Members(Vec<Geometry>),
}

struct Reader<'a> {
    bytes: &'a [u8],
    is_little_endian: bool,
}

impl Reader<'_> {
    /// In big-endian order.
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (&(mut taken), rest) = self.bytes.split_first_chunk::<N>()?;
        self.bytes = rest;
        if self.is_little_endian {
            taken.reverse();
        }
        Some(taken)
    }

    fn count(&mut self) -> Option<u32> {
        self.take().map(u32::from_be_bytes)
    }

    fn geometry(&mut self, depth: usize) -> Option<Geometry> {
        self.is_little_endian = self.take::<1>().filter(|[order]| *order <= 1 && depth < DEPTH_MAX)? == [1];
        let code = self.count()?;
        if code & 0x2000_0000 != 0 {
            let _srid = self.count()?;
        }
        let iso_dimensions = (code & 0xffff) / 1000;
        let index = ((code & 0xffff) % 1000).checked_sub(1)? as usize;
        let has_z = code & 0x8000_0000 != 0 || iso_dimensions & 1 != 0;
        let has_m = code & 0x4000_0000 != 0 || iso_dimensions & 2 != 0;
        let kind = KINDS.get(index)?;
        let shape = match index {
            0..=2 => self.nested(index, 2 + usize::from(has_z) + usize::from(has_m))?,
            _ => Shape::Members((0..self.count()?).map(|_| self.geometry(depth + 1)).collect::<Option<_>>()?),
        };
        Some(Geometry { kind, has_z, has_m, shape })
    }

    fn nested(&mut self, levels: usize, dimensions: usize) -> Option<Shape> {
        Some(match levels {
            0 => Shape::Position((0..dimensions).map(|_| self.take().map(f64::from_be_bytes)).collect::<Option<_>>()?),
            _ => Shape::List((0..self.count()?).map(|_| self.nested(levels - 1, dimensions)).collect::<Option<_>>()?),
        })
    }
}

fn join<T>(items: &[T], separator: &str, write: impl Fn(&T) -> String) -> String {
    items.iter().map(write).collect::<Vec<_>>().join(separator)
}

impl Geometry {
    pub fn read(value: &Value) -> Result<Self, Fault> {
        let bytes = match value {
            Value::Text(text) => hex::decode(&**text).unwrap_or_default(),
            other => other.to_bytes().into_owned(),
        };
        Reader { bytes: &bytes, is_little_endian: false }.geometry(0).ok_or_else(|| "a value is not WKB".into())
    }

    pub fn coordinate(&self, axis: usize) -> Value<'static> {
        match &self.shape {
            Shape::Position(position) if !position[axis].is_nan() => Value::Real(position[axis]),
            _ => Value::Null,
        }
    }

    pub fn to_text(&self) -> String {
        let axes = [["", " M "], [" Z ", " ZM "]][usize::from(self.has_z)][usize::from(self.has_m)];
        let body = match &self.shape {
            shape if shape.is_empty() => format!("{}EMPTY", if axes.is_empty() { " " } else { "" }),
            Shape::Position(_) => format!("({})", self.shape.to_text()),
            Shape::Members(members) if self.kind == COLLECTION => format!("({})", join(members, ",", Self::to_text)),
            shape => shape.to_text(),
        };
        format!("{}{axes}{body}", self.kind.to_uppercase())
    }

    pub fn to_geojson(&self) -> String {
        let (key, list) = match &self.shape {
            Shape::Members(members) if self.kind == COLLECTION => {
                ("geometries", format!("[{}]", join(members, ",", Self::to_geojson)))
            }
            shape => ("coordinates", shape.to_geojson(2 + usize::from(self.has_z))),
        };
        format!(r#"{{"type":"{}","{key}":{list}}}"#, self.kind)
    }
}

impl Shape {
    fn is_empty(&self) -> bool {
        match self {
            Self::Position(position) => position[0].is_nan(),
            Self::List(shapes) => shapes.is_empty(),
            Self::Members(members) => members.is_empty(),
        }
    }

    fn to_text(&self) -> String {
        match self {
            Self::Position(position) => join(position, " ", |real| Value::Real(*real).to_text().into_owned()),
            Self::List(shapes) => format!("({})", join(shapes, ",", Self::to_text)),
            Self::Members(members) => format!("({})", join(members, ",", |member| member.shape.to_text())),
        }
    }

    fn to_geojson(&self, dimensions: usize) -> String {
        let number = |real: &f64| {
            let mut text = Vec::new();
            Value::Real(*real).write_json(&mut text);
            String::from_utf8_lossy(&text).into_owned()
        };
        let items = match self {
            _ if self.is_empty() => String::new(),
            Self::Position(position) => join(&position[..dimensions.min(position.len())], ",", number),
            Self::List(shapes) => join(shapes, ",", |shape| shape.to_geojson(dimensions)),
            Self::Members(members) => join(members, ",", |member| member.shape.to_geojson(dimensions)),
        };
        format!("[{items}]")
    }
}
