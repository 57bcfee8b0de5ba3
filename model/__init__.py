"""The forecasting model and everything that training and serving share."""
