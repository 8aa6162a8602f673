# MLflow without a server: mlflow.db and artifacts/ in output.dir, unless MLFLOW_TRACKING_URI is set.
uri: null
artifacts: null
