version: "3.1"

rules:
- rule: say goodbye
  steps:
  - intent: goodbye
  - action: utter_goodbye

- rule: ask again when the message is none of the intents
  steps:
  - intent: nlu_fallback
  - action: utter_please_rephrase
