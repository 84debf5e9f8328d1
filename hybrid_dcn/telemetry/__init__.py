"""VM telemetry: receivers, the sample store and the service that forecasts from them."""
