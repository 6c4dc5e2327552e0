"""What the fake checks. Each check raises the `ApiError` that the API would answer with."""
