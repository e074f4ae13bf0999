//! This process, as operators are told of it.

pub fn process_name() -> String {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").or_else(|_| std::env::var("HOSTNAME"));
    format!("{} (pid {})", host.as_deref().map_or("unknown host", str::trim), std::process::id())
}
