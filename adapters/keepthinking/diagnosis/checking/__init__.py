"""Step 3: repeat the API's checks on each request."""
