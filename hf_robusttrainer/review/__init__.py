"""The review page, as one offline file or from a local server."""
