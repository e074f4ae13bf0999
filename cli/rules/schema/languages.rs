//! A schema in the words of each SDK.

use sakia_rules::ColumnType;

use super::model::{Column, Table};

const HEADER: &str = "// Written by `sakia rules schema`. Every table also has the text column `id`.\n";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Language {
    #[value(alias = "typescript")]
    Ts,
    Dart,
    Kotlin,
    Swift,
}

impl Language {
    /// `package` is what TypeScript imports from.
    pub fn write(self, tables: &[Table], package: &str) -> String {
        let body: String = tables.iter().map(|table| self.table(table)).collect();
        match self {
            Self::Ts => format!(
                "{HEADER}import {{ Schema, Table, column }} from {};\n\n\
                 export const schema = new Schema({{\n{body}}});\n\n\
                 export type Database = (typeof schema)['types'];\n",
                self.literal(package)
            ),
            Self::Dart => {
                format!("{HEADER}import 'package:powersync/powersync.dart';\n\nconst schema = Schema([\n{body}]);\n")
            }
            Self::Kotlin => {
                let classes = ["Column", "Schema", "Table", "TrackPreviousValuesOptions"];
                let imports = classes.map(|class| format!("import com.powersync.db.schema.{class}\n")).concat();
                format!("{HEADER}{imports}\nval schema = Schema(listOf<Table>(\n{body}))\n")
            }
            Self::Swift => format!("{HEADER}import PowerSync\n\nlet schema = Schema(tables: [\n{body}])\n"),
        }
    }

    fn table(self, table: &Table) -> String {
        let name = self.literal(&table.name);
        let columns: String = table.columns.iter().map(|column| format!("    {},\n", self.column(column))).collect();
        let tracked = table.columns.iter().filter(|column| column.tracks_previous);
        let tracked = tracked.map(|column| self.literal(&column.name)).collect::<Vec<_>>().join(", ");
        let options = match self {
            _ if tracked.is_empty() => String::new(),
            Self::Ts => format!(", {{ trackPrevious: {{ columns: [{tracked}] }} }}"),
            Self::Kotlin => {
                format!(", trackPreviousValues = TrackPreviousValuesOptions(columnFilter = listOf({tracked}))")
            }
            Self::Dart | Self::Swift => {
                format!(", trackPreviousValues: TrackPreviousValuesOptions(columnFilter: [{tracked}])")
            }
        };
        match self {
            Self::Ts => format!("  {}: new Table({{\n{columns}  }}{options}),\n", self.property(&table.name)),
            Self::Dart => format!("  Table({name}, [\n{columns}  ]{options}),\n"),
            Self::Kotlin => format!("  Table(name = {name}, columns = listOf(\n{columns}  ){options}),\n"),
            Self::Swift => format!("  Table(name: {name}, columns: [\n{columns}  ]{options}),\n"),
        }
    }

    fn column(self, column: &Column) -> String {
        let kind = match column.kind {
            ColumnType::Integer => "integer",
            ColumnType::Real => "real",
            ColumnType::Text => "text",
        };
        match self {
            Self::Ts => format!("{}: column.{kind}", self.property(&column.name)),
            Self::Dart | Self::Kotlin => format!("Column.{kind}({})", self.literal(&column.name)),
            Self::Swift => format!(".{kind}({})", self.literal(&column.name)),
        }
    }

    /// The key of an object in TypeScript.
    fn property(self, name: &str) -> String {
        let is_identifier = name.starts_with(|first: char| !first.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        match name {
            // Any other spelling sets the object's prototype.
            "__proto__" => format!("[{}]", self.literal(name)),
            _ if is_identifier => name.to_owned(),
            _ => self.literal(name),
        }
    }

    fn literal(self, text: &str) -> String {
        let text = text.replace('\\', "\\\\");
        match self {
            Self::Ts => format!("'{}'", text.replace('\'', "\\'")),
            Self::Dart => format!("'{}'", text.replace('\'', "\\'").replace('$', "\\$")),
            Self::Kotlin => format!("\"{}\"", text.replace('"', "\\\"").replace('$', "\\$")),
            Self::Swift => format!("\"{}\"", text.replace('"', "\\\"")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_language_gets_types_tracking_and_names_that_stay_text() {
        let columns = vec![
            Column { name: "stock".into(), kind: ColumnType::Integer, tracks_previous: true },
            Column { name: "$a\\(b)".into(), kind: ColumnType::Real, tracks_previous: false },
        ];
        let tables = [Table { name: "work-orders".into(), columns }];
        let cases = [
            (
                Language::Ts,
                r"  'work-orders': new Table({
    stock: column.integer,
    '$a\\(b)': column.real,
  }, { trackPrevious: { columns: ['stock'] } }),",
            ),
            (
                Language::Dart,
                r"  Table('work-orders', [
    Column.integer('stock'),
    Column.real('\$a\\(b)'),
  ], trackPreviousValues: TrackPreviousValuesOptions(columnFilter: ['stock'])),",
            ),
            (
                Language::Kotlin,
                r#"  Table(name = "work-orders", columns = listOf(
    Column.integer("stock"),
    Column.real("\$a\\(b)"),
  ), trackPreviousValues = TrackPreviousValuesOptions(columnFilter = listOf("stock"))),"#,
            ),
            (
                Language::Swift,
                r#"  Table(name: "work-orders", columns: [
    .integer("stock"),
    .real("$a\\(b)"),
  ], trackPreviousValues: TrackPreviousValuesOptions(columnFilter: ["stock"])),"#,
            ),
        ];
        for (language, expected) in cases {
            let code = language.write(&tables, "@powersync/web");
            assert!(code.contains(expected), "{code}");
        }
    }
}
