//! What two configurations in one process share, and what they never do.

use axum::http::{HeaderMap, StatusCode};
use axum::{Json, Router};
use serde_json::json;
use tempfile::TempDir;

use super::*;

/// Serves a model, or is the proxy of one.
struct Stub {
    address: String,
    /// The `Authorization` header of each request.
    keys: Arc<Mutex<Vec<String>>>,
}

impl Stub {
    /// `refusal` is given the number of earlier requests, and the body.
    async fn start(refusal: fn(usize, &Value) -> Option<(u16, &'static str)>) -> Self {
        let keys: Arc<Mutex<Vec<String>>> = Arc::default();
        let seen = Arc::clone(&keys);
        let answer = async move |headers: HeaderMap, Json(body): Json<Value>| {
            let mut seen = lock(&seen);
            seen.push(headers["authorization"].to_str().unwrap().to_owned());
            let reply =
                json!({"choices": [{"message": {"content": "fine"}, "finish_reason": "stop"}]});
            match refusal(seen.len() - 1, &body) {
                Some((status, words)) => {
                    (StatusCode::from_u16(status).unwrap(), Json(json!({"error": words})))
                }
                None => (StatusCode::OK, Json(reply)),
            }
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        Self { address, keys }
    }

    fn models(&self, pool: &Arc<ModelPool>, yaml: &str, key: &str) -> Models {
        let env = [("OPENAI_BASE_URL", &*self.address), ("OPENAI_API_KEY", key)];
        Models::new(&Arc::new(config(yaml, &env)), pool)
    }

    fn keys(&self) -> Vec<String> {
        lock(&self.keys).clone()
    }
}

fn config(yaml: &str, env: &[(&str, &str)]) -> Config {
    let yaml = format!("model: openai/m\n{yaml}");
    let mut config = Config::for_tests(TempDir::new().unwrap().path(), &yaml);
    config.launch.env = env.iter().copied().collect();
    config
}

async fn ask(models: &Models) -> Result<ModelReply, LlmError> {
    let request = Request { messages: vec![Message::User("Hello".into())], ..Request::default() };
    models.complete(&request, &(Arc::new(drop) as Sink)).await
}

#[tokio::test]
async fn each_configuration_sends_its_own_key_through_its_own_proxy() {
    let (pool, proxies) =
        (Arc::default(), [Stub::start(|_, _| None).await, Stub::start(|_, _| None).await]);
    for (proxy, key) in [(0, "one"), (1, "two"), (0, "three")] {
        let env = [
            ("OPENAI_BASE_URL", "http://model.invalid/v1"),
            ("OPENAI_API_KEY", key),
            ("http_proxy", &proxies[proxy].address),
        ];
        ask(&Models::new(&Arc::new(config("", &env)), &pool)).await.unwrap();
    }
    assert_eq!(proxies[0].keys(), ["Bearer one", "Bearer three"]);
    assert_eq!(proxies[1].keys(), ["Bearer two"]);
}

#[tokio::test]
async fn what_one_configuration_has_learnt_the_next_knows() {
    let refuses = |_, body: &Value| body.get("stream_options").map(|_| (400, "no stream_options"));
    let (pool, stub) = (Arc::default(), Stub::start(refuses).await);
    for key in ["one", "two"] {
        ask(&stub.models(&pool, "", key)).await.unwrap();
    }
    assert_eq!(stub.keys(), ["Bearer one", "Bearer one", "Bearer two"]);
}

#[tokio::test]
async fn a_later_command_waits_afresh_for_an_outage_that_has_outlasted_the_limit() {
    static ENDS_AT: Mutex<usize> = Mutex::new(usize::MAX);
    let stub = Stub::start(|earlier, _| (earlier < *lock(&ENDS_AT)).then_some((503, "Busy"))).await;
    let pool = Arc::default();
    let models = || stub.models(&pool, "limits: {llm: {outage: 0.5}}", "key");
    assert!(ask(&models()).await.unwrap_err().to_string().contains("limits.llm.outage"));
    *lock(&ENDS_AT) = stub.keys().len() + 1;
    ask(&models()).await.unwrap();
}

#[test]
fn a_chosen_class_becomes_the_default_and_a_chosen_model_serves_every_class() {
    let names = |chosen: &str| {
        let mut config = config("models: {light: openai/small, strong: openai/big}", &[]);
        config.launch.flags.chosen = Some(chosen.to_owned());
        let models = Models::new(&Arc::new(config), &Arc::default());
        [None, Some("light"), Some("groq/named")].map(|model| models.name(model))
    };
    assert_eq!(names("strong"), ["openai/big", "openai/small", "groq/named"]);
    assert_eq!(names(" ollama/own "), ["ollama/own", "ollama/own", "groq/named"]);
}

#[test]
fn a_chosen_class_labels_messages_too_where_no_light_one_is_set() {
    let mut config = config("models: {standard: openai/spent, strong: openai/big}", &[]);
    config.launch.flags.chosen = Some("strong".to_owned());
    assert_eq!(Models::new(&Arc::new(config), &Arc::default()).name(Some("light")), "openai/big");
}
