//! A request with a valid token, whose memory counts as its user's.

use axum::extract::Request;
use sakia_sync::refusal::Refusal;
use sakia_sync::{Account, Token};

use super::lobby::{Admitted, Place};
use super::state::State;
use crate::auth;

pub struct Caller {
    pub token: Token,
    pub account: Account,
    pub admitted: Admitted,
    token_bytes: usize,
}

impl Caller {
    pub fn of<'a>(state: &'a State, request: &'a Request) -> impl Future<Output = Result<Self, Refusal>> + use<'a> {
        Self::verify(state, Place::of(request), auth::authorization(request.headers()))
    }

    /// `authorization` is the value of the header, scheme included.
    pub async fn verify(state: &State, place: &Place, authorization: Option<&str>) -> Result<Self, Refusal> {
        let verified = async {
            let token = state.keyring.verify(authorization).await?;
            let account = state.hub()?.memory().account(&token.user);
            let mut caller = Self { token_bytes: token.bytes(), token, account, admitted: place.admit() };
            caller.hold(0)?;
            caller.account.eviction().interrupt(state.devices.admit(&caller.token)).await?;
            Ok(caller)
        };
        verified.await.inspect_err(|error| tracing::debug!("refused a token: {error}"))
    }

    /// Says what the request holds besides its token and its socket's buffers.
    pub fn hold(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.account.hold(self.token_bytes + self.admitted.place().bytes() + bytes)
    }
}
