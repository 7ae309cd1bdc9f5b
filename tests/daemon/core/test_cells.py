from byway.daemon.core import cells
from byway.protocol.messages import Noted
from byway.protocol.requests import Save
from byway.protocol.tasks import NO_DATA, Checkpoint


def test_undo_can_still_save_at_the_limit_of_checkpoints(world, monkeypatch):
    monkeypatch.setattr(cells, "CHECKPOINTS_MAX", 2)
    monkeypatch.setattr(cells, "UNDOS_SPARE", 1)
    taken = []

    def save_all(client):
        for by_undo in (False, False, False, True, True):
            nonce = world.new_id()
            save = Save(nonce, Checkpoint(nonce, NO_DATA, "why", by_undo=by_undo), b"/folder")
            response = yield from client._call(save, nonce)
            taken.append(isinstance(response.answer, Noted))

    world.begin(next(iter(world.machines.values())), save_all, ())
    world.wait(5)
    assert taken == [True, True, False, True, False]
