// Asks the model of `betahat demo` for one prediction.
import { Client } from "betahat-client";

const client = new Client(process.env.BETAHAT_ADDRESS);
const { ref, rows } = await client.predict("breast-cancer", { radius: [15.2], texture: [22.5], compactness: [0.11] });
for (const row of rows) {
  console.log(ref, row.status, row.status === "refused" ? row.reason : row.number("mean").toFixed(4));
}
client.close();
