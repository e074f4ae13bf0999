//! Two lines of text, each an LSN or a resume token.
#![no_main]

#[path = "../../../source/src/lsn.rs"]
mod lsn;

use lsn::Lsn;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let parse = |line: &str| {
        let parsed = line.parse::<Lsn>().inspect(|lsn| assert_eq!(lsn.to_string(), line));
        parsed
            .or_else(|_| Lsn::from_token(line.as_bytes()))
            .inspect(|lsn| assert_eq!(lsn.to_string().parse().as_ref(), Ok(lsn)))
    };
    let (first, second) = text.split_once('\n').unwrap_or((text, text));
    if let (Ok(first), Ok(second)) = (parse(first), parse(second)) {
        assert_eq!(first.cmp(&second), first.to_string().cmp(&second.to_string()), "byte order is event order");
    }
});
