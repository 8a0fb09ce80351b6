version: "3.1"

stories:
- story: order and leave
  steps:
  - intent: greet
  - action: utter_greet
  - intent: order_pizza
    entities:
    - dish: margherita
    - size: large
  - action: utter_confirm_order
  - intent: goodbye
  - action: utter_goodbye

- story: cancel a late order
  steps:
  - intent: track_order
  - action: utter_order_status
  - intent: cancel_order
  - action: utter_confirm_cancellation

- story: ask the hours and book
  steps:
  - intent: opening_hours
  - action: utter_opening_hours
  - intent: book_table
  - action: utter_confirm_booking
