// A mock model that charges by the letter, and is down for one question.
module.exports = class {
  id() { return "priced"; }
  async callApi(prompt) { return prompt === "date" ? { error: "down" } : { output: prompt + "e", cost: prompt.length / 1000 }; }
};
