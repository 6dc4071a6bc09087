"""From a trained model to one checked ONNX file: conversion, quantisation, data sets and metrics."""
