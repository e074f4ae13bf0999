//! Other servers that stand beside the service, such as proxies.

use std::process::Command;

use sakia_sandbox::{Folder, Process};
use tokio::net::TcpStream;

use crate::App;

/// Starts `command` and waits until `port` answers. It ends when the result is dropped.
pub async fn serve(app: &App, command: &mut Command, port: u16) -> Process {
    let process = Folder::new().unwrap().spawn(command, "log");
    let process = process.unwrap_or_else(|error| panic!("{error:#}; is it installed?"));
    let answers = async || {
        assert!(process.exit().is_none(), "{}", process.log());
        TcpStream::connect(("127.0.0.1", port)).await.is_ok()
    };
    app.until(&format!("{} answers", command.get_program().display()), answers).await;
    process
}
