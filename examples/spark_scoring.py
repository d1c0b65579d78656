"""Score a frame in a local Spark session. It needs Java, and pip install mlflow-skinny pyspark."""

import tempfile

import mlflow.pyfunc
import mlflow.sklearn
from pyspark.sql import SparkSession

from stackensemble import make_ensemble, optimize_for_inference
from stackensemble.datasets import load_sample_reviews

reviews = load_sample_reviews().frame[["review", "type"]]
model = optimize_for_inference(make_ensemble().fit(reviews[["review"]], reviews.type))

builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
builder = builder.config("spark.driver.host", "127.0.0.1")
with tempfile.TemporaryDirectory() as folder, builder.getOrCreate() as spark:
    mlflow.sklearn.save_model(
        model, folder, serialization_format="cloudpickle", pip_requirements=[]
    )
    predict = mlflow.pyfunc.spark_udf(spark, folder, result_type="string", env_manager="local")
    spark.createDataFrame(reviews).withColumn("predicted", predict("review")).show(5)
