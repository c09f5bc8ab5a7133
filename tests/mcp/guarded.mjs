// An MCP server behind the official SDK's authorisation server, each on a loopback port of its own.
// The SDK's demonstration provider cannot refresh or revoke, so that much is added here.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { DemoInMemoryAuthProvider } from "@modelcontextprotocol/sdk/examples/server/demoInMemoryOAuthProvider.js";
import { InvalidGrantError, InvalidTokenError } from "@modelcontextprotocol/sdk/server/auth/errors.js";
import { requireBearerAuth } from "@modelcontextprotocol/sdk/server/auth/middleware/bearerAuth.js";
import * as auth from "@modelcontextprotocol/sdk/server/auth/router.js";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import express from "express";

async function listening() {
  const app = express();
  const server = app.listen(0, "127.0.0.1");
  await once(server, "listening");
  return [app, `http://127.0.0.1:${server.address().port}`];
}

const [[site, origin], [logins, issuer]] = await Promise.all([listening(), listening()]);
// With --whole-site, the tokens are for the origin, and not for the address that the client has.
const resource = new URL(process.argv.includes("--whole-site") ? "/" : "/mcp", origin);
const state = { life: 3600, refusalsBeforeRefresh: 0, refusals: 0, refreshes: 0, issued: [] };

class Provider extends DemoInMemoryAuthProvider {
  refreshTokens = new Map();

  issue(client, accessToken = randomUUID()) {
    const refreshToken = randomUUID();
    const expiresAt = Date.now() + 3600_000;
    this.tokens.set(accessToken, { clientId: client.client_id, scopes: ["tools"], expiresAt });
    this.refreshTokens.set(refreshToken, client.client_id);
    state.issued.push(accessToken, refreshToken);
    return { access_token: accessToken, refresh_token: refreshToken, token_type: "bearer", expires_in: state.life };
  }

  async exchangeAuthorizationCode(client, code) {
    return this.issue(client, (await super.exchangeAuthorizationCode(client, code)).access_token);
  }

  // A refresh token works once, and its use ends every earlier access token.
  async exchangeRefreshToken(client, token, _scopes, wanted) {
    while (state.refusals < state.refusalsBeforeRefresh) await new Promise((go) => setTimeout(go, 10));
    if (this.refreshTokens.get(token) !== client.client_id || !this.validateResource(wanted)) {
      throw new InvalidGrantError("no such grant");
    }
    this.refreshTokens.delete(token);
    this.tokens.clear();
    state.refreshes += 1;
    return this.issue(client);
  }

  async verifyAccessToken(token) {
    if (this.tokens.has(token)) return super.verifyAccessToken(token);
    state.refusals += 1;
    throw new InvalidTokenError(`${token} is not valid`);
  }

  async revokeToken(_client, { token }) {
    this.tokens.delete(token);
    this.refreshTokens.delete(token);
  }
}

const provider = new Provider((wanted) => wanted?.href === resource.href);
await provider.clientsStore.registerClient({
  client_id: "registered",
  client_secret: "the-client-secret",
  get redirect_uris() {
    return [state.redirect];
  },
});
const unlimited = { rateLimit: false };
const options = { provider, issuerUrl: new URL(issuer), scopesSupported: ["tools"] };
logins.use(
  auth.mcpAuthRouter({
    ...options,
    authorizationOptions: unlimited,
    tokenOptions: unlimited,
    clientRegistrationOptions: unlimited,
    revocationOptions: unlimited,
  }),
);

const oauthMetadata = auth.createOAuthMetadata(options);
site.use(auth.mcpAuthMetadataRouter({ ...options, oauthMetadata, resourceServerUrl: resource }));
const resourceMetadataUrl = auth.getOAuthProtectedResourceMetadataUrl(resource);
site.post("/mcp", requireBearerAuth({ verifier: provider, resourceMetadataUrl }), async (request, response) => {
  const server = new McpServer({ name: "guarded", version: "1" });
  server.registerTool("whoami", {}, () => ({ content: [{ type: "text", text: `You hold ${request.auth.token}` }] }));
  const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
  await server.connect(transport);
  await transport.handleRequest(request, response);
});

// The test's own levers. Every answer is the state.
site.get("/control", (request, response) => {
  const { expire, revoke, ...settings } = request.query;
  if (expire || revoke) provider.tokens.clear();
  if (revoke) provider.refreshTokens.clear();
  Object.assign(state, settings);
  state.life = Number(state.life);
  response.json({ ...state, live: provider.tokens.size + provider.refreshTokens.size });
});
console.log(JSON.stringify({ origin }));
