# Model-written examples for an imaginary pizzeria.
version: "3.1"

nlu:
- intent: greet
  examples: |
    - hi
    - hello
    - hey there
    - good morning
    - Good evening!
    - hiya
    - hello, is anybody there?
    - hey, how are you
    - afternoon
    - Hi again
    - howdy
    - hello hello
    - yo
    - greetings
    - hi, nice to meet you
    - evening, folks

- intent: goodbye
  examples: |
    - bye
    - goodbye
    - see you later
    - That's all, thanks.
    - thanks, bye
    - good night
    - talk to you soon
    - I'm done for today
    - nothing else, thank you
    - have a nice evening
    - cheers, see you
    - got to go now
    - bye for now
    - take care
    - until next time
    - ok that was everything

- intent: order_pizza
  examples: |
    - I'd like a [large](size) [margherita](dish)
    - one [small](size) [pepperoni](dish) pizza please
    - Can I get a [medium](size) [four cheese](dish)?
    - order a [big]{"entity": "size", "value": "large"} [hawaiian](dish) for me
    - I want to order a pizza
    - send over a [veggie supreme](dish), [medium](size)
    - a [family-size]{"entity": "size", "value": "large"} [diavola](dish) to go
    - could you deliver a [calzone](dish)
    - I'll have the [mushroom](dish), make it [small](size)
    - get me a [regular]{"entity": "size", "value": "medium"} [margherita](dish)
    - we'd like a [pepperoni](dish) and a [marinara](dish)
    - I'm hungry, bring me a [large](size) [barbecue chicken](dish) pizza
    - place an order for a [little](size) [four cheese](dish)
    - Do me a [huge](size) [diavola](dish), please.
    - [hawaiian]{"entity": "dish"}, [medium]{"entity": "size"}, for delivery
    - can i order some food for takeaway
    - add a [small](size) [marinara](dish) to my basket
    - I fancy a [big](size) [mushroom](dish) pizza
    - let me have one [calzone](dish), [regular](size)
    - a [large](size) [veggie supreme](dish) for collection
    - I would like to buy a [medium](size) [barbecue chicken](dish)
    - just a [margherita](dish) thanks

- intent: track_order
  examples: |
    - where is my pizza
    - Where is order [48213](order_id)?
    - how long until my food arrives
    - has order [77120](order_id) left the kitchen yet
    - track [A-3391](order_id)
    - my delivery is late, what's going on?
    - what's the status of order number [90455]{"entity": "order_id"}
    - is the driver on the way
    - I've been waiting an hour for [15802](order_id)
    - when will it get here
    - any news on my order? It's [B-7046](order_id)
    - can you check whether [66318](order_id) is ready
    - still no sign of the delivery
    - give me an arrival time for order [20974](order_id)
    - how far away is the courier
    - is my order [C-1185](order_id) out for delivery

- intent: cancel_order
  examples: |
    - cancel my order
    - Please cancel order [31877](order_id).
    - I don't want the pizza any more
    - call off the delivery
    - I ordered by mistake, can you stop [52640](order_id)
    - scrap order [A-9928]{"entity": "order_id"}
    - is it too late to cancel?
    - we changed our minds, don't send the food
    - cancel the [pepperoni](dish) I just ordered
    - I need to withdraw order number [84006](order_id)
    - forget my order, I'm going out
    - how do I cancel [B-2257](order_id)
    - don't make the [hawaiian](dish), cancel it
    - undo my last order please
    - drop [19733](order_id), I no longer need it
    - I'd like to cancel the whole thing

- intent: book_table
  examples: |
    - book a table for [two](party_size) [tonight](day)
    - I'd like to reserve a table
    - Do you have room for [6](party_size) on [Friday](day)?
    - a table for [four]{"entity": "party_size"} on [Saturday]{"entity": "day"} please
    - can we get a reservation for [tomorrow](day)
    - reserve seats for [3](party_size) people
    - we are [eight](party_size) and want to eat in on [Sunday](day)
    - make a booking for [five](party_size), [Thursday](day)
    - is there a free table [this evening]{"entity": "day", "value": "tonight"}
    - I need a spot for [12](party_size) guests on [Wednesday](day)
    - could you hold a table by the window for [2](party_size)
    - dinner reservation for [Monday](day), party of [seven](party_size)
    - can I book for a birthday
    - save us a table [today](day), there will be [three](party_size) of us
    - [Tuesday](day) lunch for [4](party_size), can you fit us in?
    - put me down for a table for [six](party_size) [tomorrow](day)
    - I want to make a reservation for [10](party_size)
    - table for [one](party_size) on [friday](day)

- intent: opening_hours
  examples: |
    - when are you open
    - What time do you close [tonight](day)?
    - are you open on [Sunday](day)
    - what are your opening hours
    - how late does the kitchen run
    - do you open for lunch on [Monday](day)
    - are you still open
    - when do you start serving [tomorrow](day)
    - opening times for [Saturday]{"entity": "day"} please
    - are you closed on public holidays?
    - until when can I come in [today](day)
    - which days are you shut
    - what time do the doors open
    - hours on [Wednesday](day)?
    - is the restaurant open right now
    - when is closing time

- intent: out_of_scope
  examples: |
    - what's the weather like in Oslo
    - tell me a joke
    - who won the match last night
    - are you hiring drivers?
    - book me a flight to Madrid
    - how do I make pizza dough at home
    - what is the meaning of life
    - play some jazz
    - I forgot my email password
    - order me a taxi
    - can you help with my maths homework
    - how tall is Mount Everest
    - set an alarm for seven
    - cancel my gym membership
    - I want to sell you a new oven
    - translate this into French

- synonym: large
  examples: |
    - big
    - huge

- synonym: small
  examples: |
    - little
    - mini
