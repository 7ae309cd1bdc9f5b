# A workflow: `agent` and `stdin` are given to it. Run it with `delegate --workflow`.
import asyncio

VERDICT = {
    "type": "object",
    "properties": {"approve": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approve", "reason"],
}
CONCERNS = ["correctness", "security", "clarity"]


async def review(concern: str) -> bool:
    prompt = f"Review this change for {concern} alone. Give your reason in one sentence."
    result = await agent(prompt, stdin=stdin, schema=VERDICT, tools=["read"], name=concern)
    if not result["ok"]:
        print(f"{concern}: no verdict, as its reviewer {result['error']}")
        return False
    approve = result["value"]["approve"]
    print(f"{concern}: {'yes' if approve else 'no'}. {result['value']['reason']}")
    return approve


votes = await asyncio.gather(*[review(concern) for concern in CONCERNS])
if not all(votes):
    raise ValueError(f"{sum(votes)} of {len(votes)} reviewers approve")
print("All approve.")
