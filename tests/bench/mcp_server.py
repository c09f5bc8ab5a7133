"""An MCP server over stdio that lists ten tools, and does nothing else."""

import json
import sys

SCHEMA = {"type": "object", "properties": {name: {"type": "string"} for name in "abcd"}}
TOOLS = [{"name": f"t{at}", "description": "word " * 40, "inputSchema": SCHEMA} for at in range(10)]
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "bench", "version": "1"},
    },
    "tools/list": {"tools": TOOLS},
}
UNKNOWN = {"error": {"code": -32601, "message": "no such method"}}

for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = RESULTS.get(request["method"])
        answer = {"result": result} if result else UNKNOWN
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
