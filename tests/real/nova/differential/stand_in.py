"""moorage's side of the test. It runs in moorage's environment, and answers lines of JSON."""

import json
import logging
import sys
import traceback

import moorage.conf
from moorage.openstack.nova.scheduler import NovaScheduler
from moorage.openstack.nova.spec import parse_spec
from moorage_rpc.exceptions import MoorageError


class StandIn:
    def start(self, config_file):
        self._scheduler = NovaScheduler(moorage.conf.load(["--config-file", config_file]))
        self._options = self._scheduler.conf  # which may be a copy, with Nova's meanings
        self.refresh()

    def refresh(self):
        self._scheduler.refresh()

    def decide(self, primitive, uuids, wants_alternates, user_id, ask_placement_below):
        self._options.set_override("ask_placement_below", ask_placement_below, "nova_scheduler")
        alternates = self._scheduler.policy.max_attempts - 1 if wants_alternates else 0
        try:
            selection = self._scheduler.selection(parse_spec(primitive), user_id=user_id)
            return {"reply": selection.claim(uuids, alternates), "cached": selection.used_cache}
        except MoorageError as error:
            return {"refusal": str(error), "step": getattr(error, "last_filter", None)}

    def forget(self, uuids):
        self._scheduler.caches.recent.forget(uuids)
        self._scheduler.caches.shared_claims.withdraw(uuids)

    def poll(self):
        self._scheduler.providers.refresh()


def main():
    logging.disable(logging.WARNING)
    stand_in = StandIn()
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        try:
            answer = getattr(stand_in, method)(*arguments)
        except Exception:
            answer = {"crash": traceback.format_exc()}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
