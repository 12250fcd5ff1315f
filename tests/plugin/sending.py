URL = "https://api.example/things"


def send(pipeline, entity="a", type="x", **fields):
    pipeline.send("shop", type=type, entity=entity, **fields)
