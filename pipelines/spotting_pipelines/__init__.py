"""The library on Ray and MLflow."""
