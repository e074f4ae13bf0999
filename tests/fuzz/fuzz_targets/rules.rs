//! A whole rules file.
#![no_main]

mod exercise;

libfuzzer_sys::fuzz_target!(|text: &str| exercise::rules(text));
