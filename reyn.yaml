# Settings for the project in this folder; docs/configuration.md lists every key.
# The values here are the defaults. Put your own, and anything private, in reyn.local.yaml.

# The model for steps and replies: a class (light, standard, strong) or provider/name.
model: standard

# With no models, reyn uses its built-in one. The router uses light; light and strong fall back to standard.
# models:
#   light: {model: "ollama/qwen3:4b", price: {input: 0, output: 0}}
#   standard:
#     model: my-model
#     api_base: http://localhost:8000/v1
#     api_key: "${MY_KEY}"
#     context: 128000
#     price: {input: 1.0, output: 4.0} # dollars per million tokens

# Replies follow the language of the message unless this is set.
# output_language: ja

plan:
  max_parallel_steps: 8
  # review: true # wait for you before each plan starts

plan_resume:
  default: retry_pending # after a crash; or discard

# Each is allow, ask or deny. Loosening one needs your trust.
# permissions: {write: ask, shell: ask, web: guarded, mcp: ask}

# A plan that reaches a limit pauses and asks.
# limits:
#   plan_tokens: 2000000
#   day_dollars: 10

# Runs when a plan ends or something waits for you, with the event as JSON on standard input. Needs your trust.
# notify:
#   command: cat >> notifications.jsonl

# mcp:
#   servers:
#     files: {command: npx, args: [-y, "@modelcontextprotocol/server-filesystem", .]}
