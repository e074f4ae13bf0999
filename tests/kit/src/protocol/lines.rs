use anyhow::Result;

use super::response::Response;
use super::rsocket::Subscription;

/// One sync connection. It reads from its socket only while a line is asked for.
pub struct Lines(Carrier);

enum Carrier {
    Http(Box<Response>),
    WebSocket(Box<Subscription>),
}

impl Lines {
    /// The next line, undecoded, or `None` once the service has ended the stream in good order.
    pub async fn next(&mut self) -> Result<Option<&[u8]>> {
        match &mut self.0 {
            Carrier::Http(response) => response.line().await,
            Carrier::WebSocket(subscription) => subscription.line().await,
        }
    }
}

impl From<Response> for Lines {
    fn from(response: Response) -> Self {
        Self(Carrier::Http(response.into()))
    }
}

impl From<Subscription> for Lines {
    fn from(subscription: Subscription) -> Self {
        Self(Carrier::WebSocket(subscription.into()))
    }
}
