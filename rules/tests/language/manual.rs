//! The examples in the manual must be valid, and free of warnings.

use sakia_rules::compile;

#[test]
fn every_example_compiles_cleanly() {
    let read = |page| std::fs::read_to_string(format!("{}/../docs/{page}.md", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let manual = ["rules", "relations"].map(read).concat();
    let examples: Vec<_> = manual.split("```yaml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
    assert!(examples.len() > 5);
    for example in examples {
        let text = match example.starts_with("config:") || example.starts_with("bucket_definitions:") {
            true => example.to_owned(),
            false => format!("config: {{edition: 3}}\nstreams:\n  {}", example.replace('\n', "\n  ")),
        };
        let compiled = compile(&text);
        assert_eq!([compiled.errors, compiled.warnings].concat(), [], "{example}");
    }
}
