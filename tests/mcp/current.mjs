// A server of the current protocol generation, on the official SDK, over stdio.
import { McpServer } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";

const text = (text) => ({ content: [{ type: "text", text }] });
const blob = (uri, mimeType, bytes) => ({
  type: "resource",
  resource: { uri, mimeType, blob: Buffer.from(bytes).toString("base64") },
});

serveStdio(
  () => {
    const server = new McpServer({ name: "current", version: "1" }, { instructions: "Count the rows twice." });
    server.registerTool("rows", {}, () => ({ ...text("Found 2 rows"), structuredContent: { rows: ["ant", "bee"] } }));
    server.registerTool("where", {}, () => text(process.cwd()));
    server.registerTool("grow", {}, () => {
      server.registerTool("grown", {}, () => text("new"));
      return text("done");
    });
    server.registerTool("files", {}, () => ({
      content: [
        blob("file:///report.pdf", "application/pdf", "%PDF-1.4\n%%EOF"),
        blob("file:///table.csv", "text/csv", "a,b\n1,2"),
        blob("file:///data.zip", "application/zip", [80, 75, 3, 4, 0, 255]),
      ],
    }));
    return server;
  },
  { legacy: "reject" },
);
