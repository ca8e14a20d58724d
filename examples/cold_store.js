// A cold store's compressor, simulated in JavaScript. It runs its own loop, and asks covey what to do each hour.
//
//   covey tune cold_store.yaml        in one terminal, or later: covey serve ~/covey_results/cold_store
//   node cold_store.js                in another. It needs Node.js 18 or newer, and no package
//
// Arguments: the server's address or the word "thermostat", and the number of days (without end by default).

const http = require("node:http");
const { json } = require("node:stream/consumers");

const [address = "http://127.0.0.1:9900", days = Infinity] = process.argv.slice(2);
const token = process.env.COVEY_HTTP_TOKEN;

// The simulator

const WARMEST = -18; // degrees. Above that, goods spoil
const COLDEST = -28; // there the compressor must rest

/** Plays one day. `decide` gets what has happened since the last decision, and returns the compressor's level. */
async function playDay(decide) {
  const peak = 12 + Math.floor(Math.random() * 7); // the first of four hours of dear power, known a day ahead
  let temperature = -20 - Math.random() * 2;
  let outcome = {};
  let total = 0;
  for (let hour = 0; ; hour++) {
    const price = hour >= peak && hour < peak + 4 ? 4 : 1;
    const mayCool = temperature > COLDEST ? 1 : 0;
    const observation = { state: [temperature, peak - hour, price, hour], action_mask: [1, mayCool, mayCool] };
    const level = await decide({ observation, ...outcome });
    if (outcome.terminated) return total;
    temperature += 0.8 + Math.random() * 0.4 - level;
    const cost = level * price;
    const spoilt = Math.max(0, temperature - WARMEST);
    total += cost + 10 * spoilt;
    outcome = { reward: -(cost + 10 * spoilt), terminated: hour === 23, info: { cost, spoilt } };
  }
}

/** The rule to beat, which ignores the price. */
function thermostat({ observation }) {
  const margin = WARMEST - observation.state[0];
  return margin < 0.5 ? 2 : margin < 1.2 ? 1 : 0;
}

// The client

class Refused extends Error {}

const agent = new http.Agent({ keepAlive: true });
const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };

function send(path, body) {
  return new Promise((resolve, reject) => {
    const request = http.request(address + path, { method: "POST", headers, agent }, (answer) => resolve(json(answer)));
    request.on("error", reject).end(body);
  });
}

/** Sends the same request again while the server cannot be reached, which is always safe. */
async function post(path, content) {
  const body = JSON.stringify(content);
  for (let tries = 1; ; tries++) {
    let answer;
    try {
      answer = await send(path, body);
    } catch (error) {
      if (tries === 300) throw error;
      await new Promise((resume) => setTimeout(resume, 200));
      continue;
    }
    if (answer.error) throw Object.assign(new Refused(answer.message), { code: answer.error });
    return answer;
  }
}

/** Decides for one episode. */
function remotePolicy() {
  let episode;
  let step = 0;
  return async (report) => {
    const answer = episode ? await post("/step", { episode, step: ++step, ...report }) : await post("/start", report);
    episode = answer.episode;
    return answer.action;
  };
}

async function main() {
  const costs = [];
  while (costs.length < days) {
    try {
      costs.push(await playDay(address === "thermostat" ? thermostat : remotePolicy()));
    } catch (error) {
      if (!["stopped", "unknown_episode", "bad_value"].includes(error.code)) throw error;
      console.log(error.message);
      if (error.code === "stopped") break;
    }
  }
  const latest = costs.slice(-200);
  const mean = latest.reduce((sum, cost) => sum + cost, 0) / latest.length;
  console.log(`Played ${costs.length} days. The last ${latest.length} cost ${mean.toFixed(1)} on average.`);
}

main().catch((error) => {
  console.error(error instanceof Refused ? error.message : `No answer from ${address}: ${error.message}`);
  process.exit(1);
});
