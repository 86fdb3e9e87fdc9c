"""A travel guide, a part that even the small local model plays well."""

from chatscript import Conversation, output

notes = []
for country in ["Italy", "Japan"]:
    guide = Conversation(f"travel/{country.lower()}", reasoning_effort="none", temperature=0, max_tokens=60)
    guide.system("You are a travel guide. Answer in one short sentence.")
    guide.user(f"What is the capital of {country}?")
    capital = guide.assistant()
    guide.user("Name one famous sight there.")
    sight = guide.assistant()
    guide.user("What dish should I eat there?")
    dish = guide.assistant()
    notes.append(f"## {country}\n\n{capital} {sight} {dish}\n")

output("travel.md").write_text("\n".join(notes), encoding="utf-8")
