//! An address with its credentials. This is async-openai's configuration, in place of its own,
//! which reads OpenAI's variables whatever the address.

use std::fmt;

use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::provider::{ANTHROPIC, Hosting, PROVIDERS, Provider};
use super::secrets::ProviderKeys;
use reyn_host::config::ModelSettings;
use reyn_protocol::{Api, Env, text};

#[derive(Clone)]
pub struct Endpoint {
    pub provider: Option<&'static Provider>,
    pub url: Url,
    /// Where the key came from, in words for the user.
    pub key_source: Option<&'static str>,
    key: SecretString,
    headers: HeaderMap,
    pub secrets: ProviderKeys,
}

impl Endpoint {
    /// The endpoint of a model, and the name by which it knows that model.
    pub fn of<'a>(settings: &'a ModelSettings, env: &Env) -> Result<(Self, &'a str), String> {
        let written = settings.model.trim();
        let preset = written
            .split_once('/')
            .and_then(|(provider, name)| Some((Provider::named(provider)?, name)));
        let (provider, url, name) = match (settings.api_base.as_deref(), preset) {
            (None, None) => return Err(unknown_model(written)),
            (None, Some((provider, name))) => (Some(provider), address_of(provider, env)?, name),
            (Some(base), preset) => {
                let url = parse_base(base)?;
                let resident = Provider::at(&url);
                // Elsewhere, `openai/gpt-oss` is just a name, and earns no OpenAI key.
                match preset
                    .filter(|(p, _)| resident.map_or(p.hosting != Hosting::Service, |r| r == *p))
                {
                    Some((provider, name)) => (Some(provider), url, name),
                    None => (resident, url, written),
                }
            }
        };
        if name.is_empty() {
            return Err(format!("model {written:?} has no name; write it as provider/name"));
        }
        Ok((Self::new(provider, url, settings, env)?, name))
    }

    /// A provider at its usual address, with the key from the environment.
    pub fn preset(provider: &'static Provider, env: &Env) -> Result<Self, String> {
        Self::new(Some(provider), address_of(provider, env)?, &ModelSettings::default(), env)
    }

    fn new(
        provider: Option<&'static Provider>,
        url: Url,
        settings: &ModelSettings,
        env: &Env,
    ) -> Result<Self, String> {
        let configured = settings.api_key.as_deref().map(str::trim).filter(|key| !key.is_empty());
        let (key, key_source) = match (configured, provider.and_then(|it| it.key(env))) {
            (Some(key), _) => (Some(key.to_owned()), Some("api_key")),
            (None, Some(key)) => (Some(key), provider.and_then(|provider| provider.key_variable)),
            (None, None) => (None, None),
        };

        let mut headers = HeaderMap::new();
        if let Some((key, source)) = key.as_ref().zip(key_source) {
            headers.insert(AUTHORIZATION, header_value(&format!("Bearer {key}"), source)?);
        }
        for (name, value) in &settings.headers {
            let header = HeaderName::try_from(name.trim())
                .map_err(|_| format!("{name:?} in a model's headers is not a header name"))?;
            headers.insert(header, header_value(value.trim(), &format!("the header {name}"))?);
        }
        if let Some(Provider { name, key_variable: Some(variable), hosting, .. }) = provider
            && *hosting != Hosting::Local
            && headers.is_empty()
        {
            return Err(format!("{name} needs a key: set {variable}, or api_key for this model"));
        }

        let mut secrets = ProviderKeys::default();
        for key in key.as_deref().into_iter().chain(url.password()) {
            secrets.add("key", key);
        }
        for (name, value) in &settings.headers {
            secrets.add(name, value.split_whitespace().last().unwrap_or_default());
        }
        for (name, value) in url.query_pairs() {
            secrets.add(&name, &value);
        }
        Ok(Self {
            provider,
            url,
            key_source,
            key: key.unwrap_or_default().into(),
            headers,
            secrets,
        })
    }

    pub fn is_of(&self, provider: &str) -> bool {
        self.provider.is_some_and(|own| own.name == provider)
    }

    /// `params` are written for chat completions, and so is what listens at another address.
    pub fn usual_api(&self, settings: &ModelSettings) -> Api {
        let at_home = self.provider.filter(|provider| Provider::at(&self.url) == Some(provider));
        at_home.filter(|_| settings.params.is_empty()).map_or(Api::Chat, |provider| provider.api)
    }

    /// With the headers of `api`. Others who speak Anthropic's read the key from either header.
    pub fn speaking(&self, api: Api) -> Self {
        if api != Api::Messages {
            return self.clone();
        }
        let mut endpoint = self.with_key_in("x-api-key");
        endpoint
            .headers
            .entry("anthropic-version")
            .or_insert(HeaderValue::from_static("2023-06-01"));
        let bearer = format!("Bearer {}", self.key.expose_secret());
        if self.is_of(ANTHROPIC) && self.headers.get(AUTHORIZATION).is_some_and(|it| *it == bearer)
        {
            endpoint.headers.remove(AUTHORIZATION);
        }
        endpoint
    }

    /// Where the models are listed, and under which path.
    pub fn for_listing(&self) -> (Self, &'static str) {
        if !self.is_of("azure") {
            let api = if self.is_of(ANTHROPIC) { Api::Messages } else { Api::Chat };
            return (self.speaking(api), "/models");
        }
        // Azure's `/models` is all that could be deployed. Only this old version lists what is.
        let mut endpoint = self.with_key_in("api-key");
        endpoint.headers.remove(AUTHORIZATION);
        endpoint.url.set_path(self.url.path().trim_end_matches("/v1"));
        endpoint.url.set_query(Some("api-version=2023-03-15-preview"));
        (endpoint, "/deployments")
    }

    fn with_key_in(&self, header: &'static str) -> Self {
        let mut endpoint = self.clone();
        if let (Some(_), Ok(key)) = (self.key_source, header_value(self.key.expose_secret(), "")) {
            endpoint.headers.entry(header).or_insert(key);
        }
        endpoint
    }

    /// Tells one set of credentials from another, and gives none away.
    pub fn account(&self) -> String {
        let values = self.headers.values().map(HeaderValue::as_bytes);
        let parts: Vec<_> = values.chain([self.url.as_str().as_bytes()]).collect();
        text::fingerprint(&parts.join(&b'\n'))
    }
}

/// The address without its password and query, which may be keys.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let origin = self.url.origin().ascii_serialization();
        write!(f, "{origin}{}", self.url.path().trim_end_matches('/'))
    }
}

impl async_openai::config::Config for Endpoint {
    fn headers(&self) -> HeaderMap {
        self.headers.clone()
    }

    fn url(&self, path: &str) -> String {
        let mut url = self.url.clone();
        url.set_path(&format!("{}{path}", self.url.path().trim_end_matches('/')));
        url.into()
    }

    fn query(&self) -> Vec<(&str, &str)> {
        Vec::new()
    }

    fn api_base(&self) -> &str {
        self.url.as_str()
    }

    fn api_key(&self) -> &SecretString {
        &self.key
    }
}

fn address_of(provider: &Provider, env: &Env) -> Result<Url, String> {
    let variable = provider.base_variable.map_or("", |(variable, _)| variable);
    let address = provider.address(env).ok_or_else(|| {
        format!("{} needs an address: set {variable}, or api_base for this model", provider.name)
    })?;
    parse_base(&address).map_err(|error| error.replacen("api_base", variable, 1))
}

fn parse_base(base: &str) -> Result<Url, String> {
    let is_web = |url: &Url| matches!(url.scheme(), "http" | "https");
    // The value is not quoted, because a key pasted in the wrong place would be shown.
    let mut url = Url::parse(base.trim()).ok().filter(is_web).ok_or(
        "api_base is not an http:// or https:// address; write it like http://localhost:8000/v1",
    )?;
    let path = url.path().trim_end_matches('/').to_owned();
    let ends = [Api::Chat, Api::Responses, Api::Messages].map(super::api::path);
    url.set_path(ends.iter().find_map(|end| path.strip_suffix(end)).unwrap_or(&path));
    Ok(url)
}

fn header_value(value: &str, source: &str) -> Result<HeaderValue, String> {
    let mut value = HeaderValue::from_str(value).ok().filter(|_| value.is_ascii()).ok_or_else(|| {
        format!("{source} holds a line break or another character that cannot be sent; paste it again")
    })?;
    value.set_sensitive(true);
    Ok(value)
}

fn unknown_model(name: &str) -> String {
    format!(
        "unknown model {:?}: use a class (light, standard, strong), provider/name with one of {}, \
         or a bare name together with api_base (--api-base)",
        text::one_line(name, 80),
        text::list(PROVIDERS.iter().map(|provider| provider.name)),
    )
}

#[cfg(test)]
mod tests {
    use async_openai::config::Config;

    use super::*;

    fn resolve(model: &str, base: &str) -> (Option<&'static str>, String, String) {
        let settings = ModelSettings {
            model: model.into(),
            api_base: Some(base.into()),
            api_key: Some("secret-key".into()),
            ..ModelSettings::default()
        };
        let (endpoint, name) = Endpoint::of(&settings, &Env::default()).unwrap();
        (endpoint.provider.map(|p| p.name), name.into(), Config::url(&endpoint, "/models"))
    }

    #[test]
    fn a_prefix_names_a_provider_only_where_that_provider_can_be() {
        for (model, base, provider, name) in [
            ("openai/gpt-oss", "https://example.com/v1", None, "openai/gpt-oss"),
            ("openai/gpt-oss", "https://api.groq.com/openai/v1", Some("groq"), "openai/gpt-oss"),
            ("openai/gpt-5", "https://api.openai.com/v1", Some("openai"), "gpt-5"),
            ("azure/mine", "https://example.com/openai/v1", Some("azure"), "mine"),
            ("vllm/org/model", "http://example.com:8000/v1", Some("vllm"), "org/model"),
        ] {
            let resolved = resolve(model, base);
            assert_eq!((resolved.0, resolved.1.as_str()), (provider, name), "{model} at {base}");
        }
    }

    #[test]
    fn only_a_provider_at_its_own_address_is_spoken_to_in_its_own_api() {
        let env: Env = [("OPENAI_API_KEY", "k"), ("ANTHROPIC_API_KEY", "k")].into_iter().collect();
        let moved: Env = [("OPENAI_API_KEY", "k"), ("OPENAI_BASE_URL", "https://example.com/v1")]
            .into_iter()
            .collect();
        for (yaml, env, api) in [
            ("model: openai/m", &env, Api::Responses),
            ("{model: m, api_base: 'https://api.openai.com/v1'}", &env, Api::Responses),
            ("model: anthropic/m", &env, Api::Messages),
            ("{model: anthropic/m, params: {top_k: 1}}", &env, Api::Chat),
            ("{model: anthropic/m, api_base: 'https://example.com/v1'}", &env, Api::Chat),
            ("model: openai/m", &moved, Api::Chat),
            ("model: ollama/m", &env, Api::Chat),
        ] {
            let settings = serde_yaml::from_str(yaml).unwrap();
            assert_eq!(Endpoint::of(&settings, env).unwrap().0.usual_api(&settings), api, "{yaml}");
        }
    }

    #[test]
    fn an_address_is_taken_as_people_paste_it() {
        for base in [
            "http://h/v1",
            " http://h/v1/\n",
            "http://h/v1/chat/completions",
            "http://h/v1/messages",
        ] {
            assert_eq!(resolve("m", base).2, "http://h/v1/models");
        }
        assert_eq!(resolve("m", "http://h/?version=1").2, "http://h/models?version=1");
    }
}
