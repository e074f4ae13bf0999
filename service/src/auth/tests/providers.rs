//! Holds each block of `docs/sign-in.md` to a token and a key set of that provider's shape.

use super::*;

const PAGE: &str = include_str!("../../../../docs/sign-in.md");

/// The provider, its algorithm, and the claims of its token beside `sub`, `iat` and `exp`.
fn providers() -> [(&'static str, &'static str, Value); 7] {
    let auth0 = json!({
        "iss": "https://TENANT.auth0.com/", "aud": ["API_IDENTIFIER", "https://TENANT.auth0.com/userinfo"],
        "azp": "client", "scope": "openid", "iat": now() - 5, "exp": now() - 5 + 86_400,
    });
    let clerk = json!({
        "iss": "https://INSTANCE.clerk.accounts.dev", "aud": null, "azp": "https://APP_HOST", "sid": "sess_1",
        "nbf": now() - 10, "exp": now() + 60, "v": 2,
    });
    let cognito = json!({
        "iss": "https://cognito-idp.REGION.amazonaws.com/POOL_ID", "aud": null, "client_id": "APP_CLIENT_ID",
        "token_use": "access", "cognito:groups": ["staff"],
    });
    let entra = json!({
        "iss": "https://login.microsoftonline.com/TENANT_ID/v2.0", "aud": "API_CLIENT_ID", "azp": "client",
        "tid": "TENANT_ID", "oid": "object", "nbf": now(), "ver": "2.0",
    });
    let firebase = json!({
        "iss": "https://securetoken.google.com/PROJECT_ID", "aud": "PROJECT_ID", "user_id": "ann",
        "firebase": { "sign_in_provider": "password" },
    });
    let keycloak = json!({
        "iss": "https://KEYCLOAK_HOST/realms/REALM", "aud": ["sakia", "account"], "azp": "client", "typ": "Bearer",
        "realm_access": { "roles": ["offline_access"] },
    });
    let supabase = json!({
        "iss": "https://PROJECT_REF.supabase.co/auth/v1", "aud": "authenticated", "role": "authenticated",
        "is_anonymous": false,
    });
    [
        ("Auth0", "RS256", auth0),
        ("Clerk", "RS256", clerk),
        ("Cognito", "RS256", cognito),
        ("Entra", "RS256", entra),
        ("Firebase", "RS256", firebase),
        ("Keycloak", "PS256", keycloak),
        ("Supabase", "ES256", supabase),
    ]
}

fn key_set(provider: &str, mut jwk: Value) -> Value {
    jwk["use"] = json!("sig");
    match provider {
        "Entra" => {
            jwk.as_object_mut().unwrap().remove("alg");
            jwk["issuer"] = json!("https://login.microsoftonline.com/{tenantid}/v2.0");
        }
        "Keycloak" => return json!([{ "kid": "other", "kty": "RSA", "alg": "RSA-OAEP", "use": "enc" }, jwk]),
        "Supabase" => jwk["key_ops"] = json!(["verify"]),
        _ => {}
    }
    json!([jwk])
}

#[tokio::test]
async fn each_provider_s_block_takes_its_token_and_no_other_tenant_s_or_app_s() {
    assert_eq!(PAGE.matches("\n## ").count(), providers().len());
    for (provider, algorithm, claims) in providers() {
        let section = PAGE.split_once(&format!("\n## {provider}\n")).unwrap().1;
        let block = section.split("```").nth(1).unwrap().strip_prefix("yaml").unwrap();
        let storage = "storage: { type: postgresql, uri: 'postgresql://user@127.0.0.1/unused' }";
        let mut settings = Config::parse(&format!("{storage}{block}"), ".".as_ref()).unwrap().client_auth;
        let issuer = Issuer::new(algorithm, "main");
        let (_, port) = publish(key_set(provider, issuer.jwk.clone())).await;
        assert_eq!(settings.jwks_uris.len(), 1);
        settings.jwks_uris[0] = format!("http://127.0.0.1:{port}/keys").parse().unwrap();
        let verifier = Verifier::new(&settings).unwrap();

        let verify = async |changes: Value| {
            let mut claims = claims.clone();
            claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
            verifier.verify(Some(&issuer.token(claims))).await
        };
        assert_eq!(verify(json!({})).await.map(|token| token.user), Ok("ann".into()), "{provider}");
        let other_tenant = json!({ "iss": "https://login.microsoftonline.com/other/v2.0", "tid": "other" });
        assert_refused(verify(other_tenant).await, "PSYNC_S2101", "client_auth.issuer");
        let app = ["aud", "azp", "client_id"].into_iter().find(|name| !claims[name].is_null()).unwrap();
        assert_refused(verify(json!({ app: "other" })).await, "PSYNC_S2105", "\"other\"");
    }
}
