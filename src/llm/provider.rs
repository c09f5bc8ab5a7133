//! The providers that `provider/name` can name: where each is, and where its key comes from.

use url::Url;

use reyn_host::network::is_loopback;
use reyn_protocol::{Api, Env};

/// Assumed until the configuration or the server says otherwise.
pub const DEFAULT_CONTEXT: usize = 128_000;
/// Ollama drops what does not fit without saying so, so its smallest default is assumed.
pub const OLLAMA_CONTEXT: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hosting {
    /// A service at one address, which needs a key.
    Service,
    /// A service at an address of the user's own, which needs a key.
    Tenant,
    /// A server that the user runs.
    Local,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Provider {
    pub name: &'static str,
    pub hosting: Hosting,
    /// Empty for a tenant.
    pub base: &'static str,
    pub key_variable: Option<&'static str>,
    /// The variable with which its own tools change the address, and the path to add to that.
    pub base_variable: Option<(&'static str, &'static str)>,
    pub context: usize,
    /// What is spoken at its own address.
    pub api: Api,
    /// For a model of which nothing is known.
    pub takes_pdfs: bool,
    /// It may accept a schema and not enforce it, so the prompt has to show the schema too.
    pub ignores_schema: bool,
}

const fn service(name: &'static str, base: &'static str, key: &'static str) -> Provider {
    Provider {
        name,
        hosting: Hosting::Service,
        base,
        key_variable: Some(key),
        base_variable: None,
        context: DEFAULT_CONTEXT,
        api: Api::Chat,
        takes_pdfs: true,
        ignores_schema: false,
    }
}

const fn local(name: &'static str, base: &'static str, key: &'static str) -> Provider {
    Provider { hosting: Hosting::Local, takes_pdfs: false, ..service(name, base, key) }
}

pub const OLLAMA: &str = "ollama";
pub const ANTHROPIC: &str = "anthropic";

pub static PROVIDERS: [Provider; 12] = [
    Provider {
        base_variable: Some(("OPENAI_BASE_URL", "")),
        api: Api::Responses,
        ..service("openai", "https://api.openai.com/v1", "OPENAI_API_KEY")
    },
    Provider {
        hosting: Hosting::Tenant,
        base_variable: Some(("AZURE_OPENAI_ENDPOINT", "/openai/v1")),
        ..service("azure", "", "AZURE_OPENAI_API_KEY")
    },
    Provider {
        base_variable: Some(("ANTHROPIC_BASE_URL", "/v1")),
        context: 200_000,
        api: Api::Messages,
        ignores_schema: true,
        ..service("anthropic", "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY")
    },
    Provider {
        context: 1_000_000,
        ..service(
            "gemini",
            "https://generativelanguage.googleapis.com/v1beta/openai",
            "GEMINI_API_KEY",
        )
    },
    Provider {
        ignores_schema: true,
        ..service("openrouter", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY")
    },
    Provider {
        takes_pdfs: false,
        ..service("groq", "https://api.groq.com/openai/v1", "GROQ_API_KEY")
    },
    Provider {
        takes_pdfs: false,
        ..service("deepseek", "https://api.deepseek.com", "DEEPSEEK_API_KEY")
    },
    Provider {
        key_variable: None,
        base_variable: Some(("OLLAMA_HOST", "/v1")),
        ..local(OLLAMA, "http://localhost:11434/v1", "")
    },
    local("llamacpp", "http://127.0.0.1:8080/v1", "LLAMA_API_KEY"),
    local("lmstudio", "http://localhost:1234/v1", "LM_API_TOKEN"),
    local("vllm", "http://localhost:8000/v1", "VLLM_API_KEY"),
    Provider {
        takes_pdfs: true,
        ..local("litellm", "http://localhost:4000", "LITELLM_PROXY_API_KEY")
    },
];

impl Provider {
    /// Takes a name as people write it, such as `OpenAI`, `llama.cpp` or `lm_studio`.
    pub fn named(name: &str) -> Option<&'static Self> {
        let name = name.replace(['.', '_', '-'], "");
        PROVIDERS.iter().find(|provider| provider.name.eq_ignore_ascii_case(&name))
    }

    /// The provider that is at `url`. A port on this machine proves too little to be sent a key,
    /// so the only local server recognised is the one that takes none.
    pub fn at(url: &Url) -> Option<&'static Self> {
        PROVIDERS.iter().find(|provider| {
            let Ok(own) = Url::parse(provider.base) else { return false };
            match provider.hosting {
                Hosting::Local => {
                    provider.name == OLLAMA && is_loopback(url) && url.port() == own.port()
                }
                _ => url.origin() == own.origin(),
            }
        })
    }

    pub fn key(&self, env: &Env) -> Option<String> {
        variable(env, self.key_variable?)
    }

    pub fn address(&self, env: &Env) -> Option<String> {
        let from_environment = self.base_variable.and_then(|(name, path)| {
            let mut address = variable(env, name)?.trim_end_matches('/').to_owned();
            if self.name == OLLAMA && !address.contains("://") {
                let port = if address.contains(':') { "" } else { ":11434" };
                address = format!("http://{address}{port}");
            }
            Some(format!("{}{path}", address.trim_end_matches(path)))
        });
        from_environment.or_else(|| (!self.base.is_empty()).then(|| self.base.to_owned()))
    }
}

fn variable(env: &Env, name: &str) -> Option<String> {
    env.text(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_providers_own_origin_is_recognised() {
        let at = |url| Provider::at(&Url::parse(url).unwrap()).map(|provider| provider.name);
        assert_eq!(at("https://API.openai.com:443/v1/"), Some("openai"));
        assert_eq!(at("http://127.0.0.1:11434/v1"), Some("ollama"));
        for other in [
            "http://api.openai.com/v1",
            "https://api.openai.com.example.com/v1",
            "https://api.openai.com@example.com/v1",
            "http://localhost:8000/v1",
        ] {
            assert_eq!(at(other), None, "{other}");
        }
    }

    #[test]
    fn names_are_taken_as_people_write_them() {
        for (written, name) in
            [("OpenAI", "openai"), ("llama.cpp", "llamacpp"), ("lm_studio", "lmstudio")]
        {
            assert_eq!(Provider::named(written).unwrap().name, name);
        }
    }
}
