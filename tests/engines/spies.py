from types import SimpleNamespace

import kiln


def spy_on(monkeypatch, name):
    """A list that gets each call of that function of Kiln's."""
    calls, function = [], getattr(kiln, name)

    def spy(*args, **options):
        calls.append(call := SimpleNamespace(args=args, options=options))
        call.result = function(*args, **options)
        return call.result

    monkeypatch.setattr(kiln, name, spy)
    return calls
