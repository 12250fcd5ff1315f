"""LeanIX as its documentation describes it: the API, the webhook's sender, and a person."""
