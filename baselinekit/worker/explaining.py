def on_first_call(model: object) -> None:
    pass


def is_on() -> bool:
    return False
