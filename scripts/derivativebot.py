"""A calculus tutor. `chatscript run` defines Conversation, so the script does not import it."""

from chatscript import output

bot = Conversation("derivativebot")  # noqa: F821
bot.system("You are a calculus tutor. Give the derivative, then name the rule that you used. Be brief.")

notes = ["# Derivatives"]
for function in ["x^2", "sin(x)", "e^x", "ln(x)"]:
    bot.user(f"What is the derivative of f(x) = {function}?")
    answer = bot.assistant()
    notes += ["", f"## `{function}`", "", *answer.splitlines()]

# Written whole, so that a rerun does not repeat the answers.
output("derivatives.md").write_text("\n".join(notes) + "\n", encoding="utf-8")
