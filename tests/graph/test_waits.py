"""What `why` says that an agent is waiting for, at each step of claiming from a budget."""

from byway.graph.trail import Trail
from byway.graph.why import why
from byway.protocol.agents import Agent, Budget, Claim, Usage
from byway.protocol.messages import Allow, Spend


def test_an_agent_waits_for_its_budget_then_for_room_in_it_and_then_for_its_model(story):
    agent = story.begin("agent", on="birch", agent=Agent())
    about = story.about(agent) | {"nonce": "0" * 24}
    call = about | {"budget": Budget(story.run, story.ids["ash"], tokens=1000), "key": "turn 1"}
    claim = Spend(**call, claim=Claim(100, 10, 500))

    def wait(*nodes):
        trail = Trail(story.graph(*nodes))
        (link,) = why(trail, trail.tasks[agent.id])
        return link.detail, *(trail.entries[record].kind for record in link.evidence)

    story.send("birch", "ash", claim, arrives=False)
    assert wait() == ("is waiting for ash, which keeps its budget, to answer", "spend")
    assert "ash, whose records were not read, which keeps its budget" in wait("birch")[0]

    story.send("birch", "ash", claim)
    story.send("ash", "birch", Allow(**about, later=True))
    assert wait() == ("is waiting for other agents' calls to leave room in its budget", "allow")

    story.send("birch", "ash", claim)
    story.send("ash", "birch", Allow(**about, output_tokens=500))
    assert wait() == ("is waiting on birch for its model's reply", "allow")

    story.send("birch", "ash", Spend(**call, usage=Usage(100, 20)))
    story.send("ash", "birch", Allow(**about))
    assert wait() == ("is running on birch", "accept")
