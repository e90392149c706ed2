"""`tpuline serve`: a model behind TensorFlow Serving's REST routes and, for chat, OpenAI's."""
