//! `web_search`.

use std::convert::identity;
use std::sync::Arc;

use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};
use url::Url;

use super::{as_data, body, client, in_time, is_guarded, network_to, page, refusal, unreachable};
use crate::arguments::Arguments;
use crate::{Call, Fallible};
use reyn_core::tape::Exposure;
use reyn_host::config::{Config, SearchBackend, SearchSettings};
use reyn_protocol::text;

const RESULTS: usize = 8;
/// The most that Brave takes.
const QUERY_CHARS: usize = 400;
const NOT_SET_UP: &str = "The model has seen the project's files or a command's output, and this \
    query goes to Tavily or Wikipedia, as you have set up no search service (web.search).";

pub fn search(config: &Arc<Config>, arguments: &Arguments, exposure: &Exposure) -> Fallible<Call> {
    let query = arguments.required("query")?;
    if query.chars().count() > QUERY_CHARS {
        return Err(format!("the query is over {QUERY_CHARS} characters; use a few keywords"));
    }
    let settings = &config.settings.web.search;
    let mut services = services(settings, |name| config.launch.env.text(name).map(str::to_owned));
    let is_set_up =
        settings.backend.is_some() || settings.url.is_some() || services[0].key.is_some();
    let is_guarded = is_guarded(config, exposure);
    if is_guarded && is_set_up {
        // Nobody is asked, so the query must not fall back to a service that the user never chose.
        services.truncate(1);
    }
    let config = Arc::clone(config);
    let call = Call::new(query.clone(), "search".to_owned(), async move {
        let mut problems = Vec::new();
        for service in services {
            match in_time(&config, service.ask(&config, &query)).await {
                Ok(found) => return Ok([problems, vec![found]].concat().join("\n")),
                Err(problem) => problems.push(format!("{} failed: {problem}.", service.name())),
            }
        }
        Err(format!("{} Nothing was searched; check the setting web.search.", problems.join(" ")))
    });
    Ok(Call { leak_risk: (is_guarded && !is_set_up).then_some(NOT_SET_UP), ..call })
}

#[derive(Debug, PartialEq)]
struct Service {
    backend: SearchBackend,
    url: Option<String>,
    key: Option<String>,
}

/// The services to try, in order. Only when none is configured is there a second.
fn services(settings: &SearchSettings, variable: impl Fn(&str) -> Option<String>) -> Vec<Service> {
    use SearchBackend::{Brave, Searxng, Tavily, Wikipedia};
    let service = |backend| {
        let from_environment = match backend {
            // A provider's key goes to that provider alone.
            _ if settings.url.is_some() => None,
            Tavily => variable("TAVILY_API_KEY"),
            Brave => variable("BRAVE_API_KEY"),
            Searxng | Wikipedia => None,
        };
        let key = settings.api_key.clone().or(from_environment).map(|key| key.trim().to_owned());
        Service { backend, url: settings.url.clone(), key: key.filter(|key| !key.is_empty()) }
    };
    match settings.backend {
        Some(backend) => vec![service(backend)],
        None if settings.url.is_some() => vec![service(Searxng)],
        None => {
            let mut keyed = [Tavily, Brave].map(service).into_iter().filter(|it| it.key.is_some());
            let first = keyed.next().unwrap_or_else(|| service(Tavily));
            vec![first, Service { backend: Wikipedia, url: None, key: None }]
        }
    }
}

impl Service {
    fn name(&self) -> &'static str {
        match self.backend {
            SearchBackend::Tavily => "Tavily",
            SearchBackend::Brave => "Brave",
            SearchBackend::Searxng => "SearXNG",
            SearchBackend::Wikipedia => "Wikipedia",
        }
    }

    async fn ask(&self, config: &Config, query: &str) -> Fallible<String> {
        let url = self.endpoint(query)?;
        let client = client(network_to(config, &url), identity).await?;
        let request = self.request(&client, url.clone(), query)?;
        let response = request.send().await.map_err(|error| unreachable(&error.without_url()))?;
        match (response.status(), self.backend) {
            (status, _) if status.is_success() => {}
            (status, SearchBackend::Searxng) if status == 403 => {
                return Err(format!("{}; the instance must allow format json", refusal(status)));
            }
            (status, _) => return Err(refusal(status)),
        }
        let answer = serde_json::from_slice(&body(response).await?)
            .map_err(|_| "the answer is not JSON; the request may have been blocked")?;
        let hits = self.hits(&answer, &url)?;
        if hits.is_empty() {
            return Ok(format!("{} found nothing; try other words", self.name()));
        }
        Ok(as_data(self.name(), &hits.join("\n\n")))
    }

    /// `web.search.url` may be the server's address, or the whole address of its search.
    fn endpoint(&self, query: &str) -> Fallible<Url> {
        let (server, path) = match self.backend {
            SearchBackend::Tavily => (Some("https://api.tavily.com"), "/search"),
            SearchBackend::Brave => (Some("https://api.search.brave.com"), "/res/v1/web/search"),
            SearchBackend::Searxng => (None, "/search"),
            SearchBackend::Wikipedia => (Some(wikipedia_for(query)), "/w/rest.php/v1/search/page"),
        };
        let server = self.url.as_deref().or(server).ok_or("web.search.url is not set")?;
        let mut url = Url::parse(server).map_err(|error| format!("web.search.url: {error}"))?;
        let given = url.path().trim_end_matches('/').to_owned();
        if !given.ends_with("/search") && !given.ends_with(path) {
            url.set_path(&format!("{given}{path}"));
        }
        Ok(url)
    }

    fn request(&self, client: &Client, url: Url, query: &str) -> Fallible<RequestBuilder> {
        let get = |url| client.get(url).query(&[("q", query)]);
        let post = |url| client.post(url).json(&json!({"query": query, "max_results": RESULTS}));
        let request = match (self.backend, &self.key) {
            (SearchBackend::Tavily, Some(key)) => post(url).bearer_auth(key),
            (SearchBackend::Tavily, None) => post(url).header("X-Tavily-Access-Mode", "keyless"),
            (SearchBackend::Brave, Some(key)) => {
                get(url).query(&[("count", RESULTS)]).header("X-Subscription-Token", key)
            }
            (SearchBackend::Brave, None) => {
                return Err("it needs BRAVE_API_KEY or web.search.api_key".to_owned());
            }
            (SearchBackend::Searxng, _) => get(url).query(&[("format", "json")]),
            (SearchBackend::Wikipedia, _) => get(url).query(&[("limit", RESULTS)]),
        };
        Ok(request.header("Accept", "application/json"))
    }

    fn hits(&self, answer: &Value, endpoint: &Url) -> Fallible<Vec<String>> {
        let (list, snippet) = match self.backend {
            SearchBackend::Tavily | SearchBackend::Searxng => (&answer["results"], "content"),
            // Brave leaves `web` out when it finds nothing.
            SearchBackend::Brave if answer["type"] == "search" && answer["web"].is_null() => {
                return Ok(Vec::new());
            }
            SearchBackend::Brave => (&answer["web"]["results"], "description"),
            SearchBackend::Wikipedia => (&answer["pages"], "excerpt"),
        };
        let list = list.as_array().ok_or("the answer holds no list of results")?;
        if list.is_empty() && !answer["unresponsive_engines"][0].is_null() {
            return Err("its engines are blocked or offline".to_owned());
        }
        let is_html = matches!(self.backend, SearchBackend::Brave | SearchBackend::Wikipedia);
        let plain = |value: &Value| {
            let given = value.as_str().unwrap_or_default();
            text::one_line(&if is_html { page::without_tags(given) } else { given.into() }, 600)
        };
        let link = |hit: &Value| match hit["key"].as_str() {
            Some(key) => endpoint.join(&format!("/wiki/{}", key.replace('?', "%3F"))).ok(),
            None => Url::parse(hit["url"].as_str()?).ok(),
        };
        let linked = list.iter().filter_map(|hit| Some((hit, link(hit)?))).zip(1..=RESULTS);
        let shown = linked.map(|((hit, link), number)| {
            format!("{number}. {}\n{link}\n{}", plain(&hit["title"]), plain(&hit[snippet]))
        });
        Ok(shown.collect())
    }
}

/// Each edition finds only its own language, which a few scripts give away.
fn wikipedia_for(query: &str) -> &'static str {
    let edition = |letter| match letter {
        'ぁ'..='ヿ' => Some("https://ja.wikipedia.org"),
        '가'..='힣' => Some("https://ko.wikipedia.org"),
        _ => None,
    };
    query.chars().find_map(edition).unwrap_or("https://en.wikipedia.org")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(settings: &SearchSettings, set: &str) -> Vec<(&'static str, bool)> {
        let services = services(settings, |name| (name == set).then(|| "key".to_owned()));
        services.iter().map(|service| (service.name(), service.key.is_some())).collect()
    }

    #[test]
    fn without_settings_a_key_picks_the_service_and_wikipedia_comes_last() {
        let wikipedia = ("Wikipedia", false);
        assert_eq!(chosen(&SearchSettings::default(), ""), [("Tavily", false), wikipedia]);
        assert_eq!(
            chosen(&SearchSettings::default(), "TAVILY_API_KEY"),
            [("Tavily", true), wikipedia]
        );
        assert_eq!(
            chosen(&SearchSettings::default(), "BRAVE_API_KEY"),
            [("Brave", true), wikipedia]
        );
    }

    #[test]
    fn another_address_gets_no_key_from_the_environment() {
        let url = Some("https://search.example".to_owned());
        let settings = SearchSettings { backend: Some(SearchBackend::Tavily), url, api_key: None };
        assert_eq!(chosen(&settings, "TAVILY_API_KEY"), [("Tavily", false)]);
    }
}
