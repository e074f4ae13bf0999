//! Holds the manual to the product: its examples load, its command lines parse, and its links lead somewhere.
//!
//! `tests/sdk/first-minute.test.mjs` runs the steps of the first app.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use clap::error::{ContextKind, ErrorKind};
use clap::{CommandFactory, Parser};
use sakia::config::Config;

use super::files::create_secret;
use super::{Cli, with_two_dashes};

const RULE_KEYS: [&str; 5] = ["config", "streams", "with", "writes", "bucket_definitions"];
/// These belong to compose, Kubernetes and Prometheus.
const FOREIGN_KEYS: [&str; 6] = ["services", "apiVersion", "spec", "groups", "rule_files", "scrape_configs"];

struct ManualPage {
    path: PathBuf,
    /// What lies outside the fenced blocks.
    prose: String,
    blocks: Vec<CodeBlock>,
}

struct CodeBlock {
    language: String,
    text: String,
}

impl ManualPage {
    fn read(path: &Path) -> Self {
        let mut page = Self { path: path.to_owned(), prose: String::new(), blocks: Vec::new() };
        let mut open: Option<CodeBlock> = None;
        let mut indent = 0;
        for line in fs::read_to_string(path).unwrap().lines() {
            match (line.trim_start().strip_prefix("```"), &mut open) {
                (Some(_), Some(_)) => page.blocks.extend(open.take()),
                (Some(language), None) => {
                    indent = line.len() - line.trim_start().len();
                    open = Some(CodeBlock { language: language.into(), text: String::new() });
                }
                (None, Some(block)) => block.text += &format!("{}\n", line.get(indent..).unwrap_or_default()),
                (None, None) => page.prose += &format!("{line}\n"),
            }
        }
        page
    }

    fn blocks_in(&self, language: &str) -> impl Iterator<Item = &str> {
        self.blocks.iter().filter(move |block| block.language == language).map(|block| block.text.as_str())
    }

    /// These are made from the headings, as GitHub makes them.
    fn anchors(&self) -> Vec<String> {
        let headings = self.prose.lines().filter(|line| line.starts_with('#'));
        let anchor = |heading: &str| {
            let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
            words.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
        };
        headings.map(anchor).collect()
    }
}

fn pages() -> Vec<ManualPage> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let files = [root.to_owned(), root.join("docs")].into_iter().flat_map(|folder| fs::read_dir(folder).unwrap());
    let paths = files.map(|entry| entry.unwrap().path()).filter(|path| path.extension().is_some_and(|it| it == "md"));
    paths.map(|path| ManualPage::read(&path)).collect()
}

/// Reports every fault at once.
#[track_caller]
fn assert_all_pass(at_least: usize, check: impl Fn(&ManualPage) -> Vec<Result<(), String>>) {
    let mut count = 0;
    let mut faults = Vec::new();
    for page in pages() {
        let results = check(&page);
        count += results.len();
        faults.extend(
            results.into_iter().filter_map(Result::err).map(|fault| format!("{}: {fault}", page.path.display())),
        );
    }
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
    assert!(count >= at_least, "only {count} were found");
}

#[test]
fn rule_examples_compile_and_configs_load() {
    // The rules crate tests the examples of its own pages, where they are fragments of several kinds.
    assert_all_pass(5, |page| {
        let is_of_rules = ["docs/rules.md", "docs/relations.md"].iter().any(|own| page.path.ends_with(own));
        let examples = page.blocks_in("yaml").filter(|_| !is_of_rules);
        examples.map(|text| check_yaml(text).map_err(|fault| format!("{fault}\n{text}"))).collect()
    });
}

fn check_yaml(text: &str) -> Result<(), String> {
    let top_level = text.lines().filter(|line| line.starts_with(char::is_alphabetic));
    let keys: Vec<_> = top_level.filter_map(|line| Some(line.split_once(':')?.0)).collect();
    let completed = |defaults: &[(&str, &str)]| {
        let missing = defaults.iter().filter(|(key, _)| !keys.contains(key));
        missing.map(|(key, value)| format!("{key}: {value}\n")).collect::<String>() + text
    };
    if text.contains(" image: ") || keys.iter().any(|key| FOREIGN_KEYS.contains(key)) {
        sakia_rules::yaml::parse_with_tags(text, &[]).map(drop).map_err(|error| error.to_string())
    } else if keys.contains(&"tests") {
        sakia::rule_tests::TestFile::parse(text).map(drop).map_err(|error| format!("{error:#}"))
    } else if keys.contains(&"bucket_definitions") {
        check_rules(text)
    } else if keys.iter().any(|key| RULE_KEYS.contains(key)) {
        check_rules(&completed(&[("config", "{ edition: 3 }"), ("streams", "{}")]))
    } else {
        check_config(&completed(&[("storage", "{ type: postgresql, uri: 'postgresql://sakia@db/sakia' }")]))
    }
}

fn check_rules(text: &str) -> Result<(), String> {
    let compiled = sakia_rules::compile(text);
    compiled.errors.iter().chain(&compiled.warnings).next().map_or(Ok(()), |first| Err(first.to_string()))
}

/// Gives each variable and file that the config names a value of the kind that its name suggests.
fn check_config(text: &str) -> Result<(), String> {
    let folder = tempfile::tempdir().unwrap();
    let mut text = text.to_owned();
    let mut variables = String::new();
    let original = text.clone();
    let words: Vec<_> = original.split(|c: char| c.is_whitespace() || ",[]{}".contains(c)).collect();
    for (number, pair) in words.windows(2).enumerate() {
        let name = pair[1].to_lowercase();
        let value = match () {
            () if name.contains("port") => "8080",
            () if name.contains("source") || name.contains("mongo") => "mongodb://db/app",
            () if name.contains("uri") => "postgresql://sakia@db/sakia",
            () => "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef",
        };
        if pair[0] == "!env" {
            variables += &format!("{}='{value}'\n", pair[1].split("::").next().unwrap());
        } else if pair[0] == "!file" {
            let file = folder.path().join(number.to_string());
            fs::write(&file, value).unwrap();
            text = text.replacen(&pair.join(" "), &format!("!file {}", file.display()), 1);
        }
    }
    create_secret(folder.path(), "secrets.env", &variables).unwrap();
    let config = Config::parse(&text, folder.path()).map_err(|error| format!("{error:#}"))?;
    config.warnings.first().cloned().map_or(Ok(()), Err)
}

#[test]
fn command_lines_in_blocks_parse() {
    assert_all_pass(10, |page| {
        let scripts = page.blocks_in("sh").map(|script| script.replace("\\\n", " "));
        let typed = page.blocks_in("console").flat_map(str::lines).filter_map(|line| line.strip_prefix("$ "));
        let scripts: Vec<String> = scripts.chain(typed.map(String::from)).collect();
        let commands = scripts.iter().flat_map(|script| script.lines()).flat_map(commands_in);
        commands.map(|words| parse(&words).map_err(|error| format!("{}\n{error}", words.join(" ")))).collect()
    });
}

/// A sentence may leave arguments out, or name them in capitals.
#[test]
fn commands_and_flags_in_sentences_exist() {
    let is_excused = |error: &clap::Error| {
        let value = error.get(ContextKind::InvalidValue).map(ToString::to_string).unwrap_or_default();
        match error.kind() {
            ErrorKind::MissingRequiredArgument | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => true,
            ErrorKind::InvalidValue | ErrorKind::ValueValidation => !value.contains(char::is_lowercase),
            _ => false,
        }
    };
    assert_all_pass(30, |page| {
        let spans = page.prose.split('`').skip(1).step_by(2).filter(|span| span.starts_with("sakia "));
        let commands = spans.flat_map(|span| commands_in(&span.replace(['[', ']'], "").replace("...", "")));
        let check = |words: Vec<String>| match parse(&words) {
            Err(error) if !is_excused(&error) => Err(format!("{}\n{error}", words.join(" "))),
            _ => Ok(()),
        };
        commands.map(check).collect()
    });
}

/// Each run of sakia in a line of shell, as its words.
fn commands_in(line: &str) -> Vec<Vec<String>> {
    if let Some((before, rest)) = line.split_once("$(")
        && let Some((inner, after)) = rest.split_once(')')
    {
        return [commands_in(inner), commands_in(&format!("{before}1{after}"))].concat();
    }
    let words = shlex::split(line).unwrap_or_default();
    let commands = words.split(|word| ["|", "||", "&&", "&", ">", "<"].contains(&word.as_str()));
    let of_sakia = |command: &[String]| {
        let start = command.iter().position(|word| !word.contains('='))?;
        let arguments = match command[start..].iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["sakia", ..] => &command[start + 1..],
            ["docker", "compose", "exec", _, "sakia", ..] => &command[start + 5..],
            ["cargo", "run", "--release", "--", ..] => &command[start + 4..],
            _ => return None,
        };
        Some([&["sakia".to_owned()], arguments].concat())
    };
    commands.filter_map(of_sakia).collect()
}

fn parse(words: &[String]) -> Result<(), clap::Error> {
    match Cli::try_parse_from(words.iter().map(|word| with_two_dashes(word.into()))) {
        Err(error) if error.exit_code() != 0 => Err(error),
        _ => Ok(()),
    }
}

#[test]
fn every_command_is_in_the_manual() {
    let pages = pages();
    let cli = Cli::command();
    let nested = cli.get_subcommands().flat_map(|command| command.get_subcommands());
    let names: BTreeSet<_> = cli.get_subcommands().chain(nested).map(clap::Command::get_name).collect();
    let spans = pages.iter().flat_map(|page| page.prose.split('`').skip(1).step_by(2));
    let mentioned: BTreeSet<_> = spans.flat_map(|span| span.split(' ').take(3)).collect();
    assert_eq!(names.difference(&mentioned).collect::<Vec<_>>(), [&""; 0]);
}

#[test]
fn links_lead_somewhere() {
    assert_all_pass(50, |page| {
        let targets = page.prose.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        targets.filter(|target| !target.contains("://")).map(|target| check_link(page, target)).collect()
    });
}

fn check_link(page: &ManualPage, target: &str) -> Result<(), String> {
    let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
    let path = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
    let exists =
        path.exists() && (anchor.is_empty() || ManualPage::read(&path).anchors().iter().any(|it| it == anchor));
    if exists { Ok(()) } else { Err(format!("{target} leads nowhere")) }
}
