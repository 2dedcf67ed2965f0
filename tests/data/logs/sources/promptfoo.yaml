prompts: ["{{word}}"]
providers:
  - {id: echo, label: plain}
  - {id: "file://priced.js", label: priced}
defaultTest:
  assert:
    - {type: contains, value: a, metric: has_a}
    - {type: contains, value: e, metric: has_e}
tests: [{vars: {word: apple}}, {vars: {word: pear}}, {vars: {word: plum}}, {vars: {word: banana}}, {vars: {word: date}}]
