//! A device as an operator describes it.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sakia_rules::{Request, Subscription};
use sakia_storage::DeviceInfo;
use sakia_sync::refusal::{Kind, Refusal, excerpt};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::pasted::{bare, trimmed};
use crate::auth::user_of;

type Object = Map<String, Value>;

/// The fields of the console's form, and the options of `sakia trace`. Any text may be blank.
#[derive(Deserialize, Serialize)]
pub struct DeviceForm {
    pub user: String,
    /// A JSON object, or a token, whose signature is not checked.
    pub claims: String,
    /// A JSON object.
    pub parameters: String,
    /// `name, name={"key": 1}`, or a JSON list as in a sync request.
    pub subscriptions: String,
    pub include_defaults: bool,
}

#[derive(Deserialize)]
struct ListedSubscription {
    stream: String,
    parameters: Option<Object>,
}

impl DeviceForm {
    /// The form for a device that has connected. Its other claims and its parameters are not stored.
    pub fn of_device(info: &DeviceInfo) -> Self {
        let mut form = Self {
            user: info.user.clone(),
            claims: String::new(),
            parameters: String::new(),
            subscriptions: String::new(),
            include_defaults: info.includes_defaults,
        };
        if let Some(exact) = &info.exact {
            // The field for the user takes only text, and drops the quotes and spaces around it.
            if serde_json::from_str::<String>(&exact.sub).ok().as_deref() != Some(bare(&form.user)) {
                form.user.clear();
                form.claims = format!(r#"{{"sub": {}}}"#, exact.sub);
            }
            if info.subscription_count > 0 {
                form.subscriptions.clone_from(&exact.subscriptions);
            }
        }
        form
    }

    pub fn is_blank(&self) -> bool {
        [&self.user, &self.claims, &self.parameters, &self.subscriptions].iter().all(|text| trimmed(text).is_empty())
    }

    /// What the device's token and sync request would amount to.
    pub fn request(&self) -> Result<Request, Refusal> {
        let mut claims = match token_claims(&self.claims) {
            Some(claims) => claims,
            None => object("The claims", &self.claims)?,
        };
        let user = bare(&self.user);
        match claims.get("sub").map(user_of) {
            None if user.is_empty() => return Err(invalid("Name a user, since every token has one".into())),
            None => _ = claims.insert("sub".into(), user.into()),
            Some(sub) if user.is_empty() || user == sub => {}
            Some(sub) => {
                let both = format!("The user is {:?}, but the claims name {:?}", excerpt(user), excerpt(&sub));
                return Err(invalid(both).with_details("leave one of them out"));
            }
        }
        Ok(Request {
            claims,
            parameters: object("The connection parameters", &self.parameters)?,
            include_defaults: self.include_defaults,
            subscriptions: subscriptions(trimmed(&self.subscriptions))?,
        })
    }
}

fn token_claims(text: &str) -> Option<Object> {
    let [_header, payload, _signature] = bare(text).split('.').collect::<Vec<_>>()[..] else { return None };
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(payload).ok()?).ok()
}

fn object(name: &str, text: &str) -> Result<Object, Refusal> {
    match trimmed(text) {
        "" => Ok(Object::new()),
        json => serde_json::from_str(json).map_err(|error| not_an_object(name, &error)),
    }
}

fn subscriptions(text: &str) -> Result<Vec<Subscription>, Refusal> {
    let subscription = |stream: &str, parameters| Subscription { stream: stream.into(), parameters, priority: None };
    if text.starts_with(['[', '{']) {
        let list = if text.starts_with('{') { format!("[{text}]") } else { text.to_owned() };
        let listed: Vec<ListedSubscription> = serde_json::from_str(&list).map_err(|error| {
            invalid(r#"The subscriptions must be like `news, list={"id": "a"}`"#.into()).with_details(error.to_string())
        })?;
        return Ok(listed.into_iter().map(|each| subscription(&each.stream, each.parameters)).collect());
    }

    let mut all = Vec::new();
    let mut rest = text;
    while !rest.is_empty() {
        let ends_name =
            |(at, separator): &(usize, &str)| *separator == "," || rest[at + 1..].trim_start().starts_with('{');
        let end = rest.match_indices([',', '=']).find(ends_name).map_or(rest.len(), |(at, _)| at);
        let (name, after) = rest.split_at(end);
        let mut parameters = None;
        rest = after;
        if let Some(json) = after.strip_prefix('=') {
            let mut values = serde_json::Deserializer::from_str(json).into_iter::<Object>();
            parameters =
                values.next().transpose().map_err(|error| not_an_object("A subscription's parameters", &error))?;
            rest = &json[values.byte_offset()..];
        }
        all.push(subscription(bare(name), parameters));
        rest = rest.trim_start_matches(|character: char| character == ',' || character.is_whitespace());
    }
    Ok(all)
}

fn not_an_object(name: &str, error: &serde_json::Error) -> Refusal {
    // A syntax error names a place. Any other would repeat the text, which may be a mangled token.
    let place = if error.is_data() { String::new() } else { format!(" ({error})") };
    invalid(format!(r#"{name} must be a JSON object with straight double quotes, such as `{{"key": "value"}}`{place}"#))
}

fn invalid(description: String) -> Refusal {
    Refusal::new(Kind::Invalid, description)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn request(user: &str, claims: &str, subscriptions: &str) -> Result<Request, String> {
        let form = DeviceForm {
            user: user.into(),
            claims: claims.into(),
            parameters: String::new(),
            subscriptions: subscriptions.into(),
            include_defaults: true,
        };
        form.request().map_err(|refusal| refusal.description)
    }

    #[test]
    fn claims_come_from_the_user_from_json_or_from_a_token() {
        let token = format!("Bearer e30.{}.c2ln\n", URL_SAFE_NO_PAD.encode(r#"{"sub":7,"role":"admin"}"#));
        for (user, claims, expected) in [
            (" 'ann' ", "", json!({ "sub": "ann" })),
            ("ann", r#"{"site": "a.b.c"}"#, json!({ "site": "a.b.c", "sub": "ann" })),
            ("", &token, json!({ "sub": 7, "role": "admin" })),
            ("7", &token, json!({ "sub": 7, "role": "admin" })),
        ] {
            assert_eq!(Value::from(request(user, claims, "").unwrap().claims), expected);
        }
    }

    #[test]
    fn subscriptions_are_names_or_a_list() {
        for text in [
            r#"news, list = {"id": "a,b"} ,"#,
            r#"[{"stream": "news"}, {"stream": "list", "parameters": {"id": "a,b"}, "override_priority": null}]"#,
            r#"{"stream": "news"}, {"stream": "list", "parameters": {"id": "a,b"}}"#,
        ] {
            let read = request("ann", "", text).unwrap().subscriptions;
            let read: Value = read.iter().map(|each| json!([each.stream, each.parameters])).collect();
            assert_eq!(read, json!([["news", null], ["list", { "id": "a,b" }]]), "{text}");
        }
    }

    #[test]
    fn what_cannot_be_read_draws_a_hint() {
        for (user, claims, subscriptions, hint) in [
            ("", "{}", "", "Name a user"),
            ("ann", r#"{"sub": "bob"}"#, "", r#"the claims name "bob""#),
            ("ann", "{“role”: 1}", "", "straight double quotes"),
            ("ann", "", "list={7}", "parameters must be a JSON object"),
            ("ann", "", "[7]", "must be like"),
        ] {
            let error = request(user, claims, subscriptions).unwrap_err();
            assert!(error.contains(hint), "{error}");
        }
    }
}
