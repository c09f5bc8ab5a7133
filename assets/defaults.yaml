# The lowest layer of settings. docs/configuration.md explains each key.
model: standard
models: {}
catalogue: {url: "https://models.dev/api.json"}
output_language: null
router:
  min_confidence: 0.6
chat:
  compaction: {head_size: 12, tail_size: 12}
plan:
  max_steps: 12
  max_parallel_steps: 8
  trial_over: 20
  step_max_turns: null
  review: false
plan_resume:
  default: retry_pending
multi_agent:
  max_hop_depth: 3
  chain_timeout_seconds: 600
permissions: {write: ask, shell: ask, web: guarded, mcp: ask, commands: {allow: [], deny: []}}
sandbox: {write: []}
limits:
  llm: {timeout: 120, max_retries: null, outage: 3600}
  plan_tokens: 2000000
  plan_dollars: null
  day_tokens: 20000000
  day_dollars: null
  repeated_calls: 5
  tool_output: 32768
  shell_timeout: 300
  web_timeout: 30
  mcp_timeout: 120
shell: {pass_env: []}
runners:
  local: {}
undo: {max_file: 134217728, max_files: 100000, max_total: 1073741824, caches: []}
isolate: {share: [node_modules, .venv, venv, vendor, deps, bower_components, Pods]}
web:
  allow_hosts: []
  search: {}
mcp:
  servers: {}
console: {mouse: true, notify: true}
engine: {idle_seconds: 10}
notify: {command: null}
keys: {}
